// Has Go's own runtime profile it: writes NAME.cpu.pb.gz and NAME.heap.pb.gz after MILLISECONDS of CPU time.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"sort"
	"strconv"
	"syscall"
	"time"
)

var kept [][]byte

// Recursion must count once in a function's total.
func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

func work(round int) {
	words := make([]string, 2000)
	for i := range words {
		words[i] = fmt.Sprint(i*round%977, fibonacci(12))
	}
	sort.Strings(words)
	text, err := json.Marshal(words)
	check(err)
	check(json.Unmarshal(text, &words))
	kept = append(kept, regexp.MustCompile(`"[0-9]*7 `).ReplaceAll(text, nil))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func create(name string) *os.File {
	file, err := os.Create(name)
	check(err)
	return file
}

// Unlike the time of day, it gives a profile the same number of samples on a loaded machine.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano())
}

func main() {
	runtime.MemProfileRate = 16 << 10
	milliseconds, err := strconv.Atoi(os.Args[2])
	check(err)
	check(pprof.StartCPUProfile(create(os.Args[1] + ".cpu.pb.gz")))
	for round := 0; cpuTime().Milliseconds() < int64(milliseconds); round++ {
		work(round)
	}
	pprof.StopCPUProfile()
	runtime.GC()
	check(pprof.WriteHeapProfile(create(os.Args[1] + ".heap.pb.gz")))
}
