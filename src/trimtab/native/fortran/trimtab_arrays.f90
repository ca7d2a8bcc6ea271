! Views of Fortran arrays, and the named arrays that make up a dict or tuple value.
module trimtab_arrays
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  implicit none (type, external)
  private
  public :: trimtab_array, trimtab_named, view

  integer, parameter :: max_rank = 15, max_name = 200, unknown_dtype = 256 * iachar("?")

  ! As in trimtab.h.
  type, bind(c) :: trimtab_array
    private
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: dtype = 0, rank = 0
    integer(c_int64_t) :: shape(max_rank) = 0, strides(max_rank) = 0
    character(kind=c_char) :: name(max_name) = c_null_char
  end type

  ! trimtab_named(name, x) points at x. Taking a pointer makes the compiler insist on a target, so
  ! the view can never be of a temporary. A pointer cannot be type(*), hence one function per kind.
  interface trimtab_named
    module procedure named_real32, named_real64, named_complex_real32, named_complex_real64, &
      named_int8, named_int16, named_int32, named_int64, named_logical, named_bool
  end interface

  interface
    subroutine describe(x, array) bind(c, name="trimtab_fortran_view")
      import
      type(*), intent(in), target, optional :: x(..)
      type(trimtab_array), intent(inout) :: array
    end subroutine
  end interface

contains

  ! All zeros if x is absent.
  type(trimtab_array) function view(x)
    type(*), intent(in), target, optional :: x(..)
    call describe(x, view)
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

  type(trimtab_array) function named_real32(name, x) result(array)
    character(*), intent(in) :: name
    real(real32), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_real64(name, x) result(array)
    character(*), intent(in) :: name
    real(real64), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_complex_real32(name, x) result(array)
    character(*), intent(in) :: name
    complex(real32), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_complex_real64(name, x) result(array)
    character(*), intent(in) :: name
    complex(real64), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_int8(name, x) result(array)
    character(*), intent(in) :: name
    integer(int8), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_int16(name, x) result(array)
    character(*), intent(in) :: name
    integer(int16), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_int32(name, x) result(array)
    character(*), intent(in) :: name
    integer(int32), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_int64(name, x) result(array)
    character(*), intent(in) :: name
    integer(int64), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_logical(name, x) result(array)
    character(*), intent(in) :: name
    logical, pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

  type(trimtab_array) function named_bool(name, x) result(array)
    character(*), intent(in) :: name
    logical(c_bool), pointer, intent(in) :: x(..)
    array = named(name, x, storage_size(x))
  end function

end module
