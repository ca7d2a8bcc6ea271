/* Ways to fill in a trimtab_array. They cannot fail: the call that gets an array checks it. */
#include <string.h>

#include "trimtab.h"

trimtab_array trimtab_tensor(const void *data, int dtype, int rank, const int64_t *shape) {
    trimtab_array array = {.data = (void *)data, .dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank && axis < TRIMTAB_MAX_RANK; axis++)
        array.shape[axis] = shape ? shape[axis] : -1;
    return array;
}

trimtab_array trimtab_scalar(const void *data, int dtype) {
    return trimtab_tensor(data, dtype, 0, NULL);
}

trimtab_array trimtab_vector(const void *data, int dtype, int64_t length) {
    return trimtab_tensor(data, dtype, 1, &length);
}

trimtab_array trimtab_named(const char *name, trimtab_array array) {
    memset(array.name, 0, sizeof array.name);
    strncpy(array.name, name ? name : "", sizeof array.name - 1);
    return array;
}

trimtab_array trimtab_group(const trimtab_array *members, int64_t count) {
    return trimtab_vector(members, TRIMTAB_GROUP, count);
}
