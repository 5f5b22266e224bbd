/* The native functions of shapes.erl. */
#include <erl_nif.h>
#include <unistd.h>

__attribute__((noinline)) static long add_up(long count) {
    volatile long total = 0;
    while (count-- > 0) total += count;
    return total;
}

static ERL_NIF_TERM burn(ErlNifEnv *env, int count, const ERL_NIF_TERM arguments[]) {
    long rounds;
    if (count != 1 || !enif_get_long(env, arguments[0], &rounds)) return enif_make_badarg(env);
    return enif_make_long(env, add_up(rounds));
}

static ERL_NIF_TERM doze(ErlNifEnv *env, int count, const ERL_NIF_TERM arguments[]) {
    (void)arguments;
    return enif_make_long(env, usleep(20000) + count);
}

static ErlNifFunc functions[] = {{"burn", 1, burn, 0}, {"doze", 0, doze, 0}};
ERL_NIF_INIT(shapes, functions, NULL, NULL, NULL, NULL)
