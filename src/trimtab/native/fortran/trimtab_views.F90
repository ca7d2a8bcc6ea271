! Views of Fortran arrays, as the C library takes them.
module trimtab_views
  use, intrinsic :: iso_c_binding
  implicit none (type, external)
  private
  public :: trimtab_array, view, named

  integer, parameter :: max_rank = 15, max_name = 200, unknown_dtype = 256 * iachar("?")

  ! As in trimtab.h.
  type, bind(c) :: trimtab_array
    private
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: dtype = 0, rank = 0
    integer(c_int64_t) :: shape(max_rank) = 0, strides(max_rank) = 0
    character(kind=c_char) :: name(max_name) = c_null_char
  end type

  ! In descriptors.c. All zeros if x is absent.
  interface view
#ifdef __GFORTRAN__
    ! gfortran drops an empty expression, such as [integer ::], on the way to an optional argument.
    ! A required one gets whatever the caller passed, which is a null pointer if that was nothing.
    type(trimtab_array) function trimtab_gfortran_view(x)
      import
      type(*), intent(in), target :: x(..)
    end function
#else
    type(trimtab_array) function trimtab_fortran_view(x) bind(c)
      import
      type(*), intent(in), target, optional :: x(..)
    end function
#endif
  end interface

contains

  type(trimtab_array) function named(name, x, bits)
    character(*), intent(in) :: name
    type(*), intent(in), target :: x(..)
    integer, intent(in) :: bits
    integer :: i
    named = view(x)
    ! Given z(:)%im, gfortran 12 hands over all of z. Have that refused.
    if (named%dtype /= 0 .and. 8 * mod(named%dtype, 256) /= bits) named%dtype = unknown_dtype
    do i = 1, min(len_trim(name), max_name - 1)
      named%name(i) = name(i:i)
    end do
  end function

end module
