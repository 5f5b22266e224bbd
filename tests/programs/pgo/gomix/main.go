// Calls a function that is too large for the compiler to inline, unless a profile says that the call is hot.
package main

import "time"

func mix(value uint64) uint64 {
	value = (value ^ value>>31) * 0x9e3779b97f4a7c15
	value = (value ^ value>>29) * 0xbf58476d1ce4e5b9
	value = (value ^ value>>27) * 0x94d049bb133111eb
	value = (value ^ value>>25) * 0xd6e8feb86659fd93
	value = (value ^ value>>23) * 0xff51afd7ed558ccd
	value = (value ^ value>>21) * 0xc4ceb9fe1a85ec53
	value = (value ^ value>>19) * 0x9e3779b97f4a7c15
	value = (value ^ value>>17) * 0xbf58476d1ce4e5b9
	value = (value ^ value>>15) * 0x94d049bb133111eb
	value = (value ^ value>>13) * 0xd6e8feb86659fd93
	return value + 1
}

func main() {
	sum := mix(1) // cold
	for start := time.Now(); time.Since(start) < time.Second; {
		for range 100000 {
			sum = mix(sum) // hot
		}
	}
	println(sum)
}
