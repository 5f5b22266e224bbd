// Leaks 200 MiB in one function, while another allocates and frees ten times as much. Given a file, it then serves
// its own profiles, and writes their address there.
package main

import (
	"log"
	"net"
	"net/http"
	_ "net/http/pprof"
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

const mebibyte = 1 << 20

var (
	kept [][]byte
	last []byte
)

// It is inlined into both callers.
func block(bytes int) []byte {
	return make([]byte, bytes)
}

//go:noinline
func leak() {
	kept = append(kept, block(mebibyte))
}

//go:noinline
func churn() {
	for i := 0; i < 160; i++ {
		last = block(mebibyte / 16)
	}
}

func main() {
	for i := 0; i < 200; i++ {
		leak()
		churn()
		// A profiler has to read the heap once while the process lives, and the rest takes only a moment.
		if i == 0 {
			time.Sleep(2 * time.Second)
		}
	}
	runtime.GC()
	if len(os.Args) == 1 {
		return
	}
	// The profile changes only with a collection.
	debug.SetGCPercent(-1)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		err = os.WriteFile(os.Args[1], []byte(listener.Addr().String()), 0o600)
	}
	if err == nil {
		err = http.Serve(listener, nil)
	}
	log.Fatal(err)
}
