! trimtab.h as Fortran sees it, and what it takes to pass options and text to and fro.
module trimtab_c
  use, intrinsic :: iso_c_binding
  use trimtab_views, only: trimtab_array
  implicit none (type, external)

  integer, parameter :: trimtab_ok = 0, trimtab_contract_error = 1, trimtab_config_error = 2, &
    trimtab_checkpoint_error = 3, trimtab_diverged_error = 4, trimtab_startup_error = 5, &
    trimtab_other_error = 6, trimtab_connect_error = 7, trimtab_finished = 8
  integer(c_int), parameter :: sample_flag = 1, history_flag = 2, without_store_flag = 4, &
    allow_code_flag = 8, column_major_flag = 16

  interface
    integer(c_int) function trimtab_agent_create_with_solver( &
        agent, path, overrides, comm, solver_comm, flags) bind(c)
      import
      type(c_ptr), intent(inout) :: agent
      character(kind=c_char), intent(in) :: path(*), overrides(*)
      integer(c_int), value :: comm, solver_comm, flags
    end function
    integer(c_int) function trimtab_agent_load_with_solver( &
        agent, path, overrides, comm, solver_comm, flags) bind(c)
      import
      type(c_ptr), intent(inout) :: agent
      character(kind=c_char), intent(in) :: path(*), overrides(*)
      integer(c_int), value :: comm, solver_comm, flags
    end function
    integer(c_int) function trimtab_agent_connect( &
        agent, folder, timeout, solver_comm, flags) bind(c)
      import
      type(c_ptr), intent(inout) :: agent
      character(kind=c_char), intent(in) :: folder(*)
      real(c_double), value :: timeout
      integer(c_int), value :: solver_comm, flags
    end function
    integer(c_int) function trimtab_agent_done(agent, done) bind(c)
      import
      type(c_ptr), value :: agent
      integer(c_int), intent(inout) :: done
    end function
    integer(c_int) function trimtab_agent_save(agent, path, metadata, flags) bind(c)
      import
      type(c_ptr), value :: agent
      character(kind=c_char), intent(in) :: path(*), metadata(*)
      integer(c_int), value :: flags
    end function
    integer(c_int) function trimtab_agent_destroy(agent) bind(c)
      import
      type(c_ptr), value :: agent
    end function
    integer(c_int) function trimtab_agent_act(agent, obs, action, ids) bind(c)
      import
      type(c_ptr), value :: agent
      type(trimtab_array) :: obs, action, ids
    end function
    integer(c_int) function trimtab_agent_observe_with_cost( &
        agent, obs, reward, cost, terminated, truncated, ids, action) bind(c)
      import
      type(c_ptr), value :: agent
      type(trimtab_array) :: obs, reward, cost, terminated, truncated, ids, action
    end function
    integer(c_int) function trimtab_agent_ramp(agent, share, values, shape, ids) bind(c)
      import
      type(c_ptr), value :: agent
      real(c_double), value :: share
      character(kind=c_char), intent(in) :: shape(*)
      type(trimtab_array) :: values, ids
    end function
    integer(c_int) function trimtab_agent_abandon(agent, ids) bind(c)
      import
      type(c_ptr), value :: agent
      type(trimtab_array) :: ids
    end function
    integer(c_int) function trimtab_agent_add_with_cost( &
        agent, obs, action, reward, cost, next_obs, terminated, truncated, ids) bind(c)
      import
      type(c_ptr), value :: agent
      type(trimtab_array) :: obs, action, reward, cost, next_obs, terminated, truncated, ids
    end function
    integer(c_int) function trimtab_agent_add_store(agent, source) bind(c)
      import
      type(c_ptr), value :: agent, source
    end function
    integer(c_int) function trimtab_agent_update(agent, force, learned) bind(c)
      import
      type(c_ptr), value :: agent
      integer(c_int), value :: force
      integer(c_int), intent(inout) :: learned
    end function
    integer(c_int) function trimtab_agent_predict(agent, obs, action, seed, flags) bind(c)
      import
      type(c_ptr), value :: agent
      type(trimtab_array) :: obs, action
      integer(c_int64_t), intent(in), optional :: seed
      integer(c_int), value :: flags
    end function
    integer(c_int) function trimtab_agent_value(agent, obs, values, action, flags) bind(c)
      import
      type(c_ptr), value :: agent
      type(trimtab_array) :: obs, values, action
      integer(c_int), value :: flags
    end function
    integer(c_int) function trimtab_agent_action_values(agent, obs, values, flags) bind(c)
      import
      type(c_ptr), value :: agent
      type(trimtab_array) :: obs, values
      integer(c_int), value :: flags
    end function
    integer(c_int) function trimtab_agent_get(agent, key, values) bind(c)
      import
      type(c_ptr), value :: agent
      character(kind=c_char), intent(in) :: key(*)
      type(trimtab_array) :: values
    end function
    integer(c_int) function trimtab_agent_get_json(agent, key, json) bind(c)
      import
      type(c_ptr), value :: agent
      character(kind=c_char), intent(in) :: key(*)
      type(c_ptr), intent(inout) :: json
    end function
    integer(c_int) function trimtab_agent_policy(agent, policy) bind(c)
      import
      type(c_ptr), value :: agent
      type(c_ptr), intent(inout) :: policy
    end function
    integer(c_int) function trimtab_policy_load(policy, path, overrides, flags) bind(c)
      import
      type(c_ptr), intent(inout) :: policy
      character(kind=c_char), intent(in) :: path(*), overrides(*)
      integer(c_int), value :: flags
    end function
    integer(c_int) function trimtab_policy_save(policy, path) bind(c)
      import
      type(c_ptr), value :: policy
      character(kind=c_char), intent(in) :: path(*)
    end function
    integer(c_int) function trimtab_policy_destroy(policy) bind(c)
      import
      type(c_ptr), value :: policy
    end function
    integer(c_int) function trimtab_policy_act(policy, obs, action, ids, seed, flags) bind(c)
      import
      type(c_ptr), value :: policy
      type(trimtab_array) :: obs, action, ids
      integer(c_int64_t), intent(in), optional :: seed
      integer(c_int), value :: flags
    end function
    integer(c_int) function trimtab_policy_ramp(policy, share, values, shape, ids) bind(c)
      import
      type(c_ptr), value :: policy
      real(c_double), value :: share
      character(kind=c_char), intent(in) :: shape(*)
      type(trimtab_array) :: values, ids
    end function
    integer(c_int) function trimtab_policy_unfamiliar(policy, obs, flags) bind(c)
      import
      type(c_ptr), value :: policy
      type(trimtab_array) :: obs, flags
    end function
    integer(c_int) function trimtab_policy_reset(policy, ids) bind(c)
      import
      type(c_ptr), value :: policy
      type(trimtab_array) :: ids
    end function
    integer(c_int) function trimtab_policy_get(policy, key, values) bind(c)
      import
      type(c_ptr), value :: policy
      character(kind=c_char), intent(in) :: key(*)
      type(trimtab_array) :: values
    end function
    integer(c_int) function trimtab_policy_get_json(policy, key, json) bind(c)
      import
      type(c_ptr), value :: policy
      character(kind=c_char), intent(in) :: key(*)
      type(c_ptr), intent(inout) :: json
    end function
    type(c_ptr) function trimtab_last_error() bind(c)
      import
    end function

    integer(c_int) function c_comm(comm) bind(c, name="trimtab_fortran_comm")
      import
      type(trimtab_array), intent(in) :: comm
    end function
    integer(c_size_t) function c_strlen(string) bind(c, name="strlen")
      import
      type(c_ptr), value :: string
    end function
    logical(c_bool) function trust_errmsg() bind(c, name="trimtab_fortran_trust_errmsg")
      import
    end function
    subroutine print_error(name, exit_status) bind(c, name="trimtab_fortran_print_error")
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: exit_status    ! or -1 to return
    end subroutine
  end interface

contains

  ! `bit` if the option is given and is not at its default, which is false unless stated.
  pure integer(c_int) function flag(bit, option, default)
    integer(c_int), intent(in) :: bit
    logical, intent(in), optional :: option, default
    logical :: usual
    usual = .false.
    if (present(default)) usual = default
    flag = 0
    if (present(option)) flag = merge(bit, 0_c_int, option .neqv. usual)
  end function

  ! Absent text is "". An array, since gfortran's deferred-length results are not thread-safe.
  pure function c_string(text) result(chars)
    character(*), intent(in), optional :: text
    character(kind=c_char), allocatable :: chars(:)
    chars = [c_null_char]
    if (present(text)) chars = transfer(trim(text) // c_null_char, chars)
  end function

  subroutine from_c_string(string, text)
    type(c_ptr), intent(in) :: string
    character(:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: chars(:)
    call c_f_pointer(string, chars, [c_strlen(string)])
    allocate (character(size(chars)) :: text)
    text(:) = transfer(chars, text)
  end subroutine

  ! Ends a call as `allocate` would.
  subroutine finish(name, status, stat, errmsg)
    character(*), intent(in) :: name
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    character(:), allocatable :: message
    logical :: trusted
    trusted = trust_errmsg()
    if (present(stat)) stat = status
    if (status == trimtab_ok) return
    if (.not. present(stat)) then    ! A job whose run is done has not failed.
      call print_error(c_string(name), exit_status=merge(0, 1, status == trimtab_finished))
    end if
    if (.not. present(errmsg)) return
    if (trusted) then
      call from_c_string(trimtab_last_error(), message)
      errmsg = message
    else
      call print_error(c_string(name), exit_status=-1)
    end if
  end subroutine

end module
