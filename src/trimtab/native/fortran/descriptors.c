/* Turns the Fortran compiler's array descriptors into trimtab_arrays. Nothing is copied. */
#include <ISO_Fortran_binding.h>
#include <string.h>

#include "trimtab.h"

/* Kinds that Trimtab does not take get a dtype too, so that the refusal can name them. */
static int dtype_of(const CFI_cdesc_t *x) {
    CFI_type_t type = x->type;
    char kind = '?';
    if (type == CFI_type_float || type == CFI_type_double) kind = 'f';
    else if (type == CFI_type_float_Complex || type == CFI_type_double_Complex) kind = 'c';
    else if (type == CFI_type_int8_t || type == CFI_type_int16_t || type == CFI_type_int32_t ||
             type == CFI_type_int64_t || type == CFI_type_int || type == CFI_type_long) kind = 'i';
    else if (type == CFI_type_Bool) kind = 'b';
#ifdef CFI_type_Logical /* The standard has no code for a default logical, but gfortran has. */
    else if ((type & CFI_type_mask) == CFI_type_Logical) kind = 'b';
#endif
    else if (type == CFI_type_struct && x->elem_len == sizeof(trimtab_array)) return TRIMTAB_GROUP;
    return TRIMTAB_DTYPE(kind, x->elem_len < 256 ? (int)x->elem_len : 0);
}

/* The axes are reversed: w(nx, ny, streams) is seen as (streams, ny, nx). */
void trimtab_fortran_view(const CFI_cdesc_t *x, trimtab_array *view) {
    memset(view, 0, sizeof *view);
    if (!x) return;
    view->data = x->base_addr;
    view->dtype = dtype_of(x);
    view->rank = x->base_addr ? x->rank : 0; /* an unallocated array has no valid bounds */
    for (int axis = 0; axis < view->rank; axis++) {
        const CFI_dim_t *dim = &x->dim[view->rank - 1 - axis];
        /* gfortran gives an empty array a negative extent if its bounds cross by more than one.
         * -1 on the last axis also marks an assumed-size array, so that stays, and is refused. */
        int assumed_size = axis == 0 && dim->extent == -1;
        view->shape[axis] = dim->extent < 0 && !assumed_size ? 0 : dim->extent;
        view->strides[axis] = dim->sm;
    }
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
