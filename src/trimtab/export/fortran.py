"""The Fortran module over an exported C file. It checks shapes, which C cannot."""

from trimtab.export.errors import ExportError
from trimtab.export.interface import MEANINGS, Argument, Interface, Status, names
from trimtab.export.names import comment

_HIGHEST_RANK = 15
_NEXT = ", &\n        "


def fortran_module(interface: Interface) -> str:
    name, arguments = interface.name, interface.arguments
    bad_argument = interface.status(Status.BAD_ARGUMENT)
    listed, observed = names(arguments, _NEXT), names(interface.observation, _NEXT)
    statuses = "\n".join(
        f"  ! {meaning}\n"
        f"  integer, parameter, public :: {interface.status(status)} = {status.value}"
        for status, meaning in MEANINGS.items()
    )
    given = "\n".join(
        f"    ! {comment(argument.port.where)}\n"
        f"    !   {'; '.join([_shape_text(argument), *argument.notes])}\n"
        f"    {_declared(argument, ','.join(':' * len(argument.port.shape)))}"
        for argument in arguments
    )
    checks = "".join(_shape_check(argument, bad_argument) for argument in arguments)
    messages = "\n".join(
        f"      case ({interface.status(status)})\n        message = '{meaning}'"
        for status, meaning in MEANINGS.items()
    )
    return f"""\
! {interface.title}
! Compile it, and link it with the C file that was written beside it.
module {name}_mod
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: {name}_act{f", {name}_rest" * bool(interface.previous)}

{statuses}

  interface
    integer(c_int) function in_c({listed}) &
        bind(c, name='{name}_act')
      import
{_passed(arguments)}
    end function in_c
    integer(c_int) function unfamiliar_in_c({observed}) &
        bind(c, name='{name}_unfamiliar')
      import
{_passed(interface.observation)}
    end function unfamiliar_in_c
{_rest(interface)}\
  end interface

contains

  ! Chooses the action for one observation. A failure leaves the action as it was, and sets stat
  ! and errmsg. Without stat, it prints the message and stops the program.
  ! unfamiliar tells whether a value is far outside the range that it had in training.
  recursive subroutine {name}_act({listed}, &
      stat, errmsg, unfamiliar)
{given}
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    logical, intent(out), optional :: unfamiliar
    character(160) :: message
    integer :: status

    status = {interface.status(Status.OK)}
    if (present(unfamiliar)) unfamiliar = .true.
{checks}\
    if (status == {interface.status(Status.OK)}) then
      status = in_c({listed})
      if (present(unfamiliar)) unfamiliar = 0 /= unfamiliar_in_c({observed})
      select case (status)
{messages}
      end select
    end if

    if (present(stat)) stat = status
    if (status == {interface.status(Status.OK)}) return
    if (present(errmsg)) errmsg = message
    if (.not. present(stat)) error stop '{name}_act: ' // trim(message)
  end subroutine {name}_act
end module {name}_mod
"""


def _passed(arguments: list[Argument]) -> str:
    return "\n".join(f"      {_declared(argument, '*')}" for argument in arguments)


def _rest(interface: Interface) -> str:
    if not (previous := interface.previous):
        return ""
    declared = "\n".join(f"      {_declared(x, _extents(x), 'out')}" for x in previous)
    return f"""\
    ! Gives the previous action that an episode starts from.
    subroutine {interface.name}_rest({names(previous, _NEXT)}) &
        bind(c, name='{interface.name}_rest')
      import
{declared}
    end subroutine
"""


def _declared(argument: Argument, extents: str, intent: str = "") -> str:
    leaf, shape = argument.port.leaf, argument.port.shape
    if len(shape) > _HIGHEST_RANK:
        raise ExportError(
            f"{argument.port.where} has {len(shape)} axes, and Fortran allows {_HIGHEST_RANK}."
        )
    # Fortran has no unsigned integers, so it passes the same bits as signed ones.
    kind = {
        "f": f"real(c_{argument.c_type})",
        "c": f"complex(c_{argument.c_type}_complex)",
        "b": "logical(c_bool)",
    }.get(leaf.dtype.kind, f"integer(c_int{8 * leaf.dtype.itemsize}_t)")
    intent = intent or ("in" if argument.is_input else "inout")
    return f"{kind}, intent({intent}) :: {argument.name}{f'({extents})' if shape else ''}"


def _extents(argument: Argument) -> str:
    return ", ".join(map(str, reversed(argument.port.shape)))


def _shape_text(argument: Argument) -> str:
    return f"shape ({_extents(argument)})" if argument.port.shape else "a scalar"


def _shape_check(argument: Argument, status: str) -> str:
    if not argument.port.shape:
        return ""
    return f"""\
    if (any(shape({argument.name}) /= &
        [{_extents(argument)}])) then
      status = {status}
      message = '{argument.name}: expected ' // &
        '{_shape_text(argument)}'
    end if
"""
