// The exports of a stand-in for libcuda.so.1. Each hands its name and arguments to driver.py.
// FUNCTIONS is a list of EXPORT(name), for every function that pycuda and te link to.

#include <stdint.h>

static int (*handler)(const char *name, const uint64_t *arguments);

void stand_in_connect(int (*function)(const char *, const uint64_t *)) { handler = function; }

// While this is set, every call succeeds at once and does nothing, so that te alone is timed.
int stand_in_is_idle;

// The driver takes only integers and pointers, and eleven at most. Those that a caller did not
// pass are garbage, which the handler does not look at.
#define EXPORT(name)                                                                           \
  int name(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, \
           uint64_t h, uint64_t i, uint64_t j, uint64_t k) {                                   \
    const uint64_t arguments[] = {a, b, c, d, e, f, g, h, i, j, k};                            \
    return stand_in_is_idle ? 0 : handler(#name, arguments);                                   \
  }

FUNCTIONS
