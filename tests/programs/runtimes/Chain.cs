// Outer > Middle > Hot. The process is called "steady" once they are compiled.

using System;
using System.IO;
using System.Runtime.CompilerServices;

namespace Shop;

static class Chain
{
    static volatile int sink;
    // A method with a loop keeps its frame pointer.
    static volatile int Times = 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Hot()
    {
        for (int i = 0; i < 100_000; i++) sink += i;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Middle()
    {
        for (int i = 0; i < Times; i++) Hot();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Outer()
    {
        for (int i = 0; i < Times; i++) Middle();
    }

    static void Run(string name, double seconds)
    {
        File.WriteAllText("/proc/self/comm", name);
        var end = Environment.CpuUsage.UserTime + TimeSpan.FromSeconds(seconds);
        while (Environment.CpuUsage.UserTime < end)
        {
            for (int i = 0; i < 100; i++) Outer();
        }
    }

    static void Main()
    {
        Run("warming", 0.5);
        Run("steady", 1.5);
        Run("leaving", 0);
    }
}
