// Go code that leaves its goroutine's stack; the first argument picks how. After a warm-up its name is "steady".
package main

/*
static volatile unsigned long sink;
static __attribute__((noipa)) void c_hot(void) { for (long i = 0; i < 5000000; i++) sink += i; }
static __attribute__((noipa)) void c_outer(void) { c_hot(); sink++; }
*/
import "C"

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var sink int

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func callC() { C.c_outer() }

// The runtime formats a traceback on the thread's system stack.
//
//go:noinline
func callSystemStack() {
	buffer := make([]byte, 4096)
	for i := 0; i < 200; i++ {
		sink += runtime.Stack(buffer, false)
	}
}

//go:noinline
func grow(depth int) int {
	if depth == 0 {
		return 0
	}
	return grow(depth-1) + 1
}

// A new goroutine's stack is small, so the runtime moves it again and again, from the system stack.
//
//go:noinline
func growStack() {
	done := make(chan int)
	go func() { done <- grow(400) }()
	sink += <-done
}

func main() {
	work := map[string]func(){"cgo": callC, "systemstack": callSystemStack, "morestack": growStack}[os.Args[1]]
	for cpuTime() < 300*time.Millisecond {
		work()
	}
	if err := os.WriteFile("/proc/self/comm", []byte("steady"), 0); err != nil {
		panic(err)
	}
	for cpuTime() < 1300*time.Millisecond {
		work()
	}
}
