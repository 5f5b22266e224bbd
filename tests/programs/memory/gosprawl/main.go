// Keeps one object under each of 65,536 call chains, with a record for every allocation, and then waits.
package main

import (
	_ "net/http/pprof"
	"runtime"
	"time"
)

var kept []*[64]byte

//go:noinline
func branch(depth int) {
	if depth == 0 {
		kept = append(kept, new([64]byte))
		return
	}
	branch(depth - 1)
	branch(depth - 1)
}

func main() {
	runtime.MemProfileRate = 1
	branch(16)
	runtime.GC()
	time.Sleep(time.Hour)
}
