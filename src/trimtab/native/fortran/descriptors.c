/* Turns the Fortran compiler's array descriptors into trimtab_arrays. Nothing is copied. */
#include <ISO_Fortran_binding.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "trimtab.h"

/* As in memory.py. Types that Trimtab does not take get a dtype too, for it to refuse. */
enum { DERIVED = 'd', UNKNOWN = '?', EMPTY_OR_ABSENT = -1 };

/* gfortran 12 passes the length of a character given as data, and `errmsg` gets it. */
static _Thread_local bool errmsg_has_wrong_length;

static trimtab_array without_axes(void *data, char kind, size_t size, int rank) {
    int dtype = TRIMTAB_DTYPE(kind, (int)size);
    if (kind == DERIVED && size == sizeof(trimtab_array)) dtype = TRIMTAB_GROUP;
    else if (kind == UNKNOWN || size > (kind == 'c' ? 16 : 8)) dtype = TRIMTAB_DTYPE(UNKNOWN, 0);
    return (trimtab_array){.data = data, .dtype = dtype, .rank = rank};
}

/* The axes are reversed: w(nx, ny, streams) is seen as (streams, ny, nx). */
static void set_axis(trimtab_array *view, int fortran_axis, int64_t extent, int64_t stride) {
    const int axis = view->rank - 1 - fortran_axis;
    /* gfortran gives an empty array a negative extent if its bounds cross by more than one.
     * -1 on the last axis also marks an assumed-size array, so that stays, and is refused. */
    const bool assumed_size = axis == 0 && extent == -1;
    view->shape[axis] = extent < 0 && !assumed_size ? 0 : extent;
    view->strides[axis] = stride;
}

#ifdef CFI_type_Logical /* Only gfortran's header has it. */

/* gfortran's own descriptor, as it has been since version 8. On the way to the standard one, an
 * empty expression such as [integer ::] would be taken for absent. */
struct gfortran_array {
    void *data;
    size_t offset, elem_len;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span;
    struct {
        ptrdiff_t stride, lower, upper;
    } dim[];
};

trimtab_array trimtab_gfortran_view_(const struct gfortran_array *x) {
    static const char kinds[] = {UNKNOWN, 'i', 'b', 'f', 'c', DERIVED}; /* 6 is a character */
    if (!x) return (trimtab_array){0};
    if (x->type == 6) errmsg_has_wrong_length = true;
    const char kind = x->type < 6 ? kinds[x->type] : UNKNOWN;
    trimtab_array view = without_axes(x->data, kind, x->elem_len, x->rank);
    bool empty = false, expression = false;
    for (int axis = 0; axis < x->rank; axis++) {
        const ptrdiff_t lower = x->dim[axis].lower, upper = x->dim[axis].upper;
        empty |= upper == lower - 1;
        expression |= lower == 0 && upper == -1;
        if (x->data || lower == 0)
            set_axis(&view, axis, upper - lower + 1, x->dim[axis].stride * x->span);
    }
    /* Neither an empty expression nor an unallocated array has data, and the latter counts as
     * absent. An expression's bounds start at 0, until it goes through a dummy argument. */
    return x->data || expression ? view : (trimtab_array){.rank = empty ? EMPTY_OR_ABSENT : 0};
}

#else

static char kind_of(CFI_type_t type) {
    if (type == CFI_type_float || type == CFI_type_double) return 'f';
    if (type == CFI_type_float_Complex || type == CFI_type_double_Complex) return 'c';
    if (type == CFI_type_int8_t || type == CFI_type_int16_t || type == CFI_type_int32_t ||
        type == CFI_type_int64_t || type == CFI_type_int || type == CFI_type_long) return 'i';
    /* The standard has no code for wider logicals, so flang borrows these. */
    if (type == CFI_type_Bool || type == CFI_type_int_least16_t ||
        type == CFI_type_int_least32_t || type == CFI_type_int_least64_t) return 'b';
    return type == CFI_type_struct ? DERIVED : UNKNOWN;
}

trimtab_array trimtab_fortran_view(const CFI_cdesc_t *x) {
    if (!x) return (trimtab_array){0};
    const int rank = x->base_addr ? x->rank : 0; /* An unallocated array has no valid bounds. */
    trimtab_array view = without_axes(x->base_addr, kind_of(x->type), x->elem_len, rank);
    for (int axis = 0; axis < rank; axis++)
        set_axis(&view, axis, x->dim[axis].extent, x->dim[axis].sm);
    return view;
}

#endif

/* Takes the integer of `use mpi`, or the type(MPI_Comm) of `use mpi_f08` that wraps one. */
int trimtab_fortran_comm(const trimtab_array *comm) {
    const int no_such_communicator = -1;
    if (!comm->dtype) return TRIMTAB_NO_COMM;
    if (comm->rank != 0 || !comm->data) return no_such_communicator;
    if (comm->dtype == TRIMTAB_INT64) return (int)*(const int64_t *)comm->data;
    if (comm->dtype == TRIMTAB_INT32 || comm->dtype == TRIMTAB_DTYPE(DERIVED, 4))
        return *(const int32_t *)comm->data;
    return no_such_communicator;
}

/* Whether the call that is ending may write to its `errmsg`. */
bool trimtab_fortran_trust_errmsg(void) {
    const bool trusted = !errmsg_has_wrong_length;
    errmsg_has_wrong_length = false;
    return trusted;
}

/* Fortran's own output would deadlock within `print *, agent%steps()`, and `error stop` would
 * bury the message under a backtrace. */
void trimtab_fortran_print_error(const char *call, int exit_status) {
    fprintf(stderr, "trimtab: %s: %s\n", call, trimtab_last_error());
    if (exit_status >= 0) exit(exit_status);
}
