! Assertions for the Fortran test programs.
module checks
  implicit none
  integer :: stat = 0
  character(1000) :: message = ""

contains

  subroutine check(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (.not. condition) error stop "not so: " // what
  end subroutine

  ! The call before this one had stat=stat, errmsg=message.
  subroutine refused(status, words)
    integer, intent(in) :: status
    character(*), intent(in) :: words
    call check(stat == status, "the status is right for '" // words // "': " // trim(message))
    call check(index(message, words) > 0, "'" // words // "' is in: " // trim(message))
    message = ""
  end subroutine

  subroutine write_file(path, text)
    character(*), intent(in) :: path, text
    integer :: unit
    open (newunit=unit, file=path, action="write", status="replace")
    write (unit, "(a)") text
    close (unit)
  end subroutine

end module
