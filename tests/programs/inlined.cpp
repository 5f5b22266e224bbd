// main > store::Basket<long>::sum > with_tax > to_cents > hot, of which with_tax and to_cents are inlined.
#include "spin.h"

#define INLINE inline __attribute__((always_inline))

extern "C" KEEP void hot(long ms) { SPIN(ms); }

namespace store {

INLINE void to_cents(long ms) {
    hot(ms); // to_cents calls
    sink = sink + 1;
}

INLINE void with_tax(long ms) {
    to_cents(ms); // with_tax calls
    sink = sink + 2;
}

template <class Price> struct Basket {
    KEEP void sum(Price ms) {
        with_tax(ms); // sum calls
        sink = sink + 3;
    }
};

} // namespace store

int main(int argc, char **argv) {
    store::Basket<long>().sum(argc > 1 ? atol(argv[1]) : 1000);
    return 0;
}
