import java.lang.management.ManagementFactory;
import java.util.concurrent.Phaser;

/** Two threads each wait for the other's monitor. It prints a line once they do. */
public class Deadlock {
    private static final Object LEFT = new Object();
    private static final Object RIGHT = new Object();
    private static final Phaser BOTH = new Phaser(2);

    static void takeLeft(Runnable next) {
        synchronized (LEFT) {
            BOTH.arriveAndAwaitAdvance();
            next.run();
        }
    }

    static void takeRight(Runnable next) {
        synchronized (RIGHT) {
            BOTH.arriveAndAwaitAdvance();
            next.run();
        }
    }

    static void first() {
        takeLeft(() -> takeRight(null));
    }

    static void second() {
        takeRight(() -> takeLeft(null));
    }

    public static void main(String[] arguments) throws InterruptedException {
        new Thread(Deadlock::first, "first").start();
        new Thread(Deadlock::second, "second").start();
        while (ManagementFactory.getThreadMXBean().findDeadlockedThreads() == null) {
            Thread.sleep(10);
        }
        System.out.println("stuck");
    }
}
