/** With "slow", formatInvoice has the JDK do four times the work. With "contended", threads queue in reserveStock. */
public class Orders {
    static final Object STOCK = new Object();
    static volatile long sink;

    static void parseOrder() {
        for (int i = 0; i < 20000; i++) sink += i;
    }

    static void priceOrder() {
        for (int i = 0; i < 20000; i++) sink ^= i;
    }

    static void formatInvoice(int lines) {
        for (int i = 0; i < lines; i++) sink += String.format("%d %.2f %s", i, i * 1.37, "item").split(" ").length;
    }

    static void handle(int lines) {
        parseOrder();
        priceOrder();
        formatInvoice(lines);
    }

    static void writeLedger() {
        try {
            Thread.sleep(10);
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    static void reserveStock() {
        synchronized (STOCK) {
            writeLedger();
        }
    }

    static void work() {
        for (int i = 0; i < 50; i++) reserveStock();
    }

    public static void main(String[] args) {
        if (args[0].equals("contended")) {
            for (int i = 0; i < 4; i++) new Thread(Orders::work).start();
        } else {
            for (int i = 0; i < 1000; i++) handle(args[0].equals("slow") ? 1600 : 400);
        }
    }
}
