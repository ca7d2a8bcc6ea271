! The named arrays that make up a dict or tuple value.
module trimtab_arrays
  use, intrinsic :: iso_c_binding, only: c_bool
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use trimtab_views, only: trimtab_array, named
  implicit none (type, external)
  private
  public :: trimtab_named

  ! trimtab_named(name, x) points at x. Taking a pointer makes the compiler insist on a target, so
  ! the view can never be of a temporary. A pointer cannot be type(*), hence one function per kind.
  interface trimtab_named
    module procedure named_real32, named_real64, named_complex_real32, named_complex_real64, &
      named_int8, named_int16, named_int32, named_int64, named_logical, named_bool
  end interface

contains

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
