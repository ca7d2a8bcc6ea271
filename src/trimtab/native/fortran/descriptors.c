/* Turns the Fortran compiler's array descriptors into trimtab_arrays. Nothing is copied. */
#include <ISO_Fortran_binding.h>
#include <stdbool.h>
#include <string.h>

#include "trimtab.h"

#ifdef CFI_type_Logical /* Only gfortran's header has it. */
#define GFORTRAN 1
#else
#define GFORTRAN 0
#endif

/* Kinds that Trimtab does not take get a dtype too, so that the refusal can name them. */
static int dtype_of(const CFI_cdesc_t *x) {
    CFI_type_t type = x->type;
    char kind = '?';
    if (type == CFI_type_float || type == CFI_type_double) kind = 'f';
    else if (type == CFI_type_float_Complex || type == CFI_type_double_Complex) kind = 'c';
    else if (type == CFI_type_int8_t || type == CFI_type_int16_t || type == CFI_type_int32_t ||
             type == CFI_type_int64_t || type == CFI_type_int || type == CFI_type_long) kind = 'i';
    else if (type == CFI_type_Bool) kind = 'b';
    /* The standard has no code for wider logicals. gfortran has its own, and flang borrows some. */
#if GFORTRAN
    else if ((type & CFI_type_mask) == CFI_type_Logical) kind = 'b';
#else
    else if (type == CFI_type_int_least16_t || type == CFI_type_int_least32_t ||
             type == CFI_type_int_least64_t) kind = 'b';
#endif
    else if (type == CFI_type_struct && x->elem_len == sizeof(trimtab_array)) return TRIMTAB_GROUP;
    return TRIMTAB_DTYPE(kind, x->elem_len < 256 ? (int)x->elem_len : 0);
}

/* The axes are reversed: w(nx, ny, streams) is seen as (streams, ny, nx). */
void trimtab_fortran_view(const CFI_cdesc_t *x, trimtab_array *view) {
    memset(view, 0, sizeof *view);
    view->data = x->base_addr;
    view->dtype = dtype_of(x);
    /* An unallocated array has no valid bounds. From gfortran, only empty ones get this far. */
    view->rank = x->base_addr || GFORTRAN ? x->rank : 0;
    for (int axis = 0; axis < view->rank; axis++) {
        const CFI_dim_t *dim = &x->dim[view->rank - 1 - axis];
        /* gfortran gives an empty array a negative extent if its bounds cross by more than one.
         * -1 on the last axis also marks an assumed-size array, so that stays, and is refused. */
        int assumed_size = axis == 0 && dim->extent == -1;
        view->shape[axis] = dim->extent < 0 && !assumed_size ? 0 : dim->extent;
        view->strides[axis] = dim->sm;
    }
}

/* gfortran's own descriptor, as it has been since version 8. */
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

/* Neither an empty expression nor an unallocated array has data, and the latter counts as absent.
 * Only an expression's bounds start at 0. */
bool trimtab_gfortran_present_(const struct gfortran_array *x) {
    if (!x || x->data) return x != NULL;
    for (int axis = 0; axis < x->rank; axis++)
        if (x->dim[axis].lower == 0 && x->dim[axis].upper == -1) return true;
    return false;
}

/* Takes the integer of `use mpi`, or the type(MPI_Comm) of `use mpi_f08` that wraps one. */
int trimtab_fortran_comm(const CFI_cdesc_t *comm) {
    const int no_such_communicator = -1;
    if (!comm) return TRIMTAB_NO_COMM;
    if (comm->rank != 0) return no_such_communicator;
    if (dtype_of(comm) == TRIMTAB_INT64) return (int)*(const int64_t *)comm->base_addr;
    if (dtype_of(comm) == TRIMTAB_INT32 ||
        (comm->type == CFI_type_struct && comm->elem_len == sizeof(int32_t)))
        return *(const int32_t *)comm->base_addr;
    return no_such_communicator;
}
