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

  interface
    subroutine describe(x, array) bind(c, name="trimtab_fortran_view")
      import
      type(*), intent(in), target :: x(..)
      type(trimtab_array), intent(inout) :: array
    end subroutine
    logical(c_bool) function trimtab_gfortran_present(x)
      import
      type(*), intent(in) :: x(..)
    end function
  end interface

contains

  ! All zeros if x is absent.
  type(trimtab_array) function view(x)
#ifdef __GFORTRAN__
    ! gfortran takes an empty expression, such as [integer ::], for absent, and drops it on the way
    ! to an optional argument. A required one gets whatever the caller passed, for C to tell apart.
    type(*), intent(in), target :: x(..)
    if (trimtab_gfortran_present(x)) call describe(x, view)
#else
    type(*), intent(in), target, optional :: x(..)
    if (present(x)) call describe(x, view)
#endif
  end function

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
