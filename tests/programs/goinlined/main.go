// main.main > main.outer > main.folded > main.hot, for a second. main.folded is inlined.
package main

import "time"

var sink uint64

//go:noinline
func hot() {
	for i := uint64(0); i < 5000000; i++ {
		sink += i
	}
}

func folded() {
	hot()
	sink++
}

//go:noinline
func outer() {
	folded()
	sink++
}

func main() {
	for start := time.Now(); time.Since(start) < time.Second; {
		outer()
	}
}
