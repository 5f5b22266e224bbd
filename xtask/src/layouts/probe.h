/* A probe is compiled to assembly against one version's headers. Each `@ NAME VALUE` in the result is a row of the
   runtime's table. It is never run, so any machine can do this for any other. */

#include <stddef.h>

#define EMIT(place, value) __asm__ volatile("\n@ " #place " %c0" : : "i"((long)(value)))
#define VALUE(name, value) EMIT(layout.name, value)
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
/* The size of a structure up to and including a member. */
#define THROUGH(name, type, member) VALUE(name, offsetof(type, member) + sizeof(((type *)0)->member))
#define BIT(name, flag) VALUE(name, __builtin_ctzl(flag))
/* What the walker takes for granted. */
#define SAME(actual, assumed) _Static_assert((actual) == (assumed), #actual " is not " #assumed)
