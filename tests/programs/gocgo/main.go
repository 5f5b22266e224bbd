// main.main > main._Cfunc_c_outer > … > c_outer > c_hot.
package main

/*
static volatile unsigned long sink;
__attribute__((noinline)) void c_hot(void) { for (long i = 0; i < 1000000000; i++) sink += i; }
__attribute__((noinline)) void c_outer(void) { c_hot(); sink++; }
*/
import "C"

func main() {
	C.c_outer()
}
