package shop;

import java.lang.management.ManagementFactory;

/** outer > middle > hot. The process is called "steady" once they are compiled. With an argument, it never ends. */
public class Chain {
    static volatile long sink;

    static void hot() {
        for (int i = 0; i < 10_000; i++) sink += i;
    }

    static void middle() {
        hot();
        sink++;
    }

    static void outer() {
        middle();
        sink++;
    }

    static void run(String name, double seconds) throws Exception {
        java.nio.file.Files.writeString(java.nio.file.Path.of("/proc/self/comm"), name);
        var clock = ManagementFactory.getThreadMXBean();
        double end = clock.getCurrentThreadCpuTime() + seconds * 1e9;
        while (clock.getCurrentThreadCpuTime() < end) {
            for (int i = 0; i < 100; i++) outer();
        }
    }

    public static void main(String[] args) throws Exception {
        run("warming", 1.5);
        run("steady", args.length == 0 ? 1.5 : 600);
        run("leaving", 0);
    }
}
