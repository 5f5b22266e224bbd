// Eight goroutines wait for a mutex that a ninth holds. It prints a line once they do.
package main

import (
	"fmt"
	"sync"
	"time"
)

var mutex sync.Mutex

//go:noinline
func contend() {
	mutex.Lock()
}

func main() {
	mutex.Lock()
	for i := 0; i < 8; i++ {
		go contend()
	}
	time.Sleep(200 * time.Millisecond)
	fmt.Println("stuck")
	time.Sleep(time.Hour)
}
