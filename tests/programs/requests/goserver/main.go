// A server that labels two of its three routes, and its own client. Its argument is how long the client asks, after as
// long a warm-up.
package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"os"
	"runtime/pprof"
	"sync"
	"time"
)

var sink [4096]byte

func spin() {
	for round := 0; round < 1000; round++ {
		for at := range sink {
			sink[at] += byte(round)
		}
	}
}

//go:noinline
func fillCart(context.Context) { spin() }

//go:noinline
func rankResults(context.Context) { spin() }

//go:noinline
func checkHealth() { spin() }

func route(_ http.ResponseWriter, request *http.Request) {
	switch path := request.URL.Path; path {
	case "/cart":
		pprof.Do(request.Context(), pprof.Labels("http.route", path, "tenant", "north"), fillCart)
	case "/search":
		pprof.Do(request.Context(), pprof.Labels("http.route", path, "service", "not-mine"), rankResults)
	default:
		checkHealth()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	length := must(time.ParseDuration(os.Args[1]))
	for start := time.Now(); time.Since(start) < length; {
		checkHealth()
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { log.Fatal(http.Serve(listener, http.HandlerFunc(route))) }()
	var clients sync.WaitGroup
	for _, path := range []string{"/cart", "/search", "/health"} {
		clients.Add(1)
		go func(url string) {
			defer clients.Done()
			for start := time.Now(); time.Since(start) < length; {
				must(http.Get(url)).Body.Close()
			}
		}("http://" + listener.Addr().String() + path)
	}
	clients.Wait()
}
