/* A server with a regression: check_discounts takes argv[1] milliseconds of each request. */
#include "spin.h"

static KEEP void parse_request(void) { SPIN(20); }
static KEEP void render_page(void) { SPIN(30); }
static KEEP void check_discounts(long ms) { SPIN(ms); }
static KEEP void serve(long ms) { parse_request(); if (ms) check_discounts(ms); render_page(); sink++; }

int main(int argc, char **argv) {
    for (int request = 0; request < 12; request++) serve(argc > 1 ? atol(argv[1]) : 0);
    return 0;
}
