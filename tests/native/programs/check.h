/* Assertions for the C test programs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <trimtab.h>

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "line %d: not so: %s\nlast error: %s\n", __LINE__, #condition, \
                    trimtab_last_error());                                                \
            _Exit(2);                                                                     \
        }                                                                                 \
    } while (0)
#define OK(call) CHECK((call) == TRIMTAB_OK)
#define REFUSED(call, status, words) CHECK((call) == (status) && strstr(trimtab_last_error(), words))
