! Trimtab from Fortran 2018: reinforcement learning inside a loop that you own.
!
!   type(trimtab_agent) :: agent
!   call agent%create("agent.yaml")
!   call agent%act(w(:,:,t), action)
!   call agent%observe(w(:,:,t+1), reward, truncated=(t == last))
!
! Each procedure means what the Python method of the same name means. A type(*) argument takes real,
! complex, integer or logical data of any rank and stride, with the axes that count streams last,
! or an array of trimtab_named(...) for a dict or tuple. `stat` and `errmsg` work as in `allocate`.
module trimtab
  use, intrinsic :: iso_c_binding
  use trimtab_arrays
  use trimtab_c
  use trimtab_views
  implicit none (type, external)
  private
  public :: trimtab_agent, trimtab_policy, trimtab_array, trimtab_named
  public :: trimtab_ok, trimtab_contract_error, trimtab_config_error, trimtab_checkpoint_error, &
    trimtab_diverged_error, trimtab_startup_error, trimtab_other_error, trimtab_connect_error, &
    trimtab_finished

  ! Both are handles: a copy refers to the same object.
  type :: trimtab_agent
    private
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: create, load, connect, save, destroy
    procedure :: act, ramp, observe, abandon, add, add_store, update
    procedure :: predict, value => state_value, action_values, policy => freeze
    procedure :: steps, updates, done, get, get_json
  end type

  type :: trimtab_policy
    private
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: load => policy_load, save => policy_save, destroy => policy_destroy
    procedure :: act => policy_act, ramp => policy_ramp, reset => policy_reset
    procedure :: unfamiliar => policy_unfamiliar
    procedure :: get => policy_get, get_json => policy_get_json
  end type

contains

  ! Communicators are those of `use mpi` or `use mpi_f08`. `overrides` is YAML: "{seed: 3}".
  subroutine create(self, path, overrides, comm, stat, errmsg, solver_comm)
    class(trimtab_agent), intent(inout) :: self
    character(*), intent(in) :: path
    character(*), intent(in), optional :: overrides
    type(*), intent(in), optional :: comm(..), solver_comm(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: new
    integer(c_int) :: status
    status = trimtab_agent_create_with_solver(new, c_string(path), c_string(overrides), &
      c_comm(view(comm)), c_comm(view(solver_comm)), column_major_flag)
    if (status == trimtab_ok) call replace(self, new, status)
    call finish("agent%create", status, stat, errmsg)
  end subroutine

  subroutine load(self, path, overrides, comm, allow_code, stat, errmsg, solver_comm)
    class(trimtab_agent), intent(inout) :: self
    character(*), intent(in) :: path
    character(*), intent(in), optional :: overrides
    type(*), intent(in), optional :: comm(..), solver_comm(..)
    logical, intent(in), optional :: allow_code
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: new
    integer(c_int) :: status
    status = trimtab_agent_load_with_solver(new, c_string(path), c_string(overrides), &
      c_comm(view(comm)), c_comm(view(solver_comm)), &
      column_major_flag + flag(allow_code_flag, allow_code))
    if (status == trimtab_ok) call replace(self, new, status)
    call finish("agent%load", status, stat, errmsg)
  end subroutine

  ! In place of `create`: be a client of the `trimtab serve` in `folder`. `timeout` is in seconds.
  subroutine connect(self, folder, timeout, solver_comm, stat, errmsg)
    class(trimtab_agent), intent(inout) :: self
    character(*), intent(in) :: folder
    class(*), intent(in), optional :: timeout
    type(*), intent(in), optional :: solver_comm(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    real(c_double), parameter :: usual_timeout = -1
    real(c_double) :: seconds
    type(c_ptr) :: new
    integer(c_int) :: status
    seconds = usual_timeout
    if (present(timeout)) seconds = as_double(timeout)
    status = trimtab_agent_connect(new, c_string(folder), seconds, c_comm(view(solver_comm)), &
      column_major_flag)
    if (status == trimtab_ok) call replace(self, new, status)
    call finish("agent%connect", status, stat, errmsg)
  end subroutine

  ! The agent that the handle holds stays if it cannot write its last checkpoint.
  subroutine replace(self, new, status)
    class(trimtab_agent), intent(inout) :: self
    type(c_ptr), intent(in) :: new
    integer(c_int), intent(inout) :: status
    if (trimtab_agent_destroy(self%handle) == trimtab_checkpoint_error) then
      status = trimtab_agent_destroy(new)
      status = trimtab_checkpoint_error
    else
      self%handle = new
    end if
  end subroutine

  ! `metadata` is JSON, and comes back through `get` and `get_json`.
  subroutine save(self, path, store, metadata, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    character(*), intent(in) :: path
    logical, intent(in), optional :: store
    character(*), intent(in), optional :: metadata
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%save", trimtab_agent_save(self%handle, c_string(path), c_string(metadata), &
      flag(without_store_flag, store, default=.true.)), stat, errmsg)
  end subroutine

  subroutine destroy(self, stat, errmsg)
    class(trimtab_agent), intent(inout) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: status
    status = trimtab_agent_destroy(self%handle)
    if (any(status == [trimtab_ok, trimtab_contract_error])) self%handle = c_null_ptr
    call finish("agent%destroy", status, stat, errmsg)
  end subroutine

  subroutine act(self, obs, action, ids, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    type(*), intent(in), target :: obs(..)
    type(*), intent(inout), target :: action(..)
    type(*), intent(in), target, optional :: ids(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%act", trimtab_agent_act(self%handle, view(obs), view(action), view(ids)), &
      stat, errmsg)
  end subroutine

  ! `share` is a real of either kind, from 0 to 1.
  subroutine ramp(self, share, value, shape, ids, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    class(*), intent(in) :: share
    type(*), intent(inout), target :: value(..)
    character(*), intent(in), optional :: shape
    type(*), intent(in), target, optional :: ids(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%ramp", trimtab_agent_ramp(self%handle, as_double(share), view(value), &
      c_string(shape), view(ids)), stat, errmsg)
  end subroutine

  ! Any other type gives a number that is refused.
  real(c_double) function as_double(number)
    class(*), intent(in) :: number
    as_double = -2
    select type (number)
    type is (real(c_float))
      as_double = real(number, c_double)
    type is (real(c_double))
      as_double = number
    type is (integer)
      as_double = real(number, c_double)
    end select
  end function

  ! `obs` may be left out if every stream has terminated.
  subroutine observe(self, obs, reward, terminated, truncated, ids, action, stat, errmsg, cost)
    class(trimtab_agent), intent(in) :: self
    type(*), intent(in), target :: reward(..)
    type(*), intent(in), target, optional :: obs(..), terminated(..), truncated(..), ids(..), &
      action(..), cost(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%observe", trimtab_agent_observe_with_cost(self%handle, view(obs), &
      view(reward), view(cost), view(terminated), view(truncated), view(ids), view(action)), &
      stat, errmsg)
  end subroutine

  subroutine abandon(self, ids, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    type(*), intent(in), target, optional :: ids(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%abandon", trimtab_agent_abandon(self%handle, view(ids)), stat, errmsg)
  end subroutine

  subroutine add(self, obs, action, reward, next_obs, terminated, truncated, ids, stat, errmsg, &
      cost)
    class(trimtab_agent), intent(in) :: self
    type(*), intent(in), target :: obs(..), action(..), reward(..)
    type(*), intent(in), target, optional :: next_obs(..), terminated(..), truncated(..), ids(..), &
      cost(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%add", trimtab_agent_add_with_cost(self%handle, view(obs), view(action), &
      view(reward), view(cost), view(next_obs), view(terminated), view(truncated), view(ids)), &
      stat, errmsg)
  end subroutine

  ! Copies the transitions that `source` has stored.
  subroutine add_store(self, source, stat, errmsg)
    class(trimtab_agent), intent(in) :: self, source
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%add_store", trimtab_agent_add_store(self%handle, source%handle), &
      stat, errmsg)
  end subroutine

  subroutine update(self, force, learned, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    logical, intent(in), optional :: force
    logical, intent(out), optional :: learned
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: ran
    ran = 0
    call finish("agent%update", trimtab_agent_update(self%handle, flag(1_c_int, force), ran), &
      stat, errmsg)
    if (present(learned)) learned = ran /= 0
  end subroutine

  subroutine predict(self, obs, action, sample, seed, history, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    type(*), intent(in), target :: obs(..)
    type(*), intent(inout), target :: action(..)
    logical, intent(in), optional :: sample, history
    integer, intent(in), optional :: seed
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int64_t), allocatable :: wide_seed    ! absent unless allocated
    if (present(seed)) wide_seed = seed
    call finish("agent%predict", trimtab_agent_predict(self%handle, view(obs), view(action), &
      wide_seed, flag(sample_flag, sample) + flag(history_flag, history)), stat, errmsg)
  end subroutine

  ! V(obs), or Q(obs, action).
  subroutine state_value(self, obs, value, action, history, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    type(*), intent(in), target :: obs(..)
    type(*), intent(inout), target :: value(..)
    type(*), intent(in), target, optional :: action(..)
    logical, intent(in), optional :: history
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%value", trimtab_agent_value(self%handle, view(obs), view(value), &
      view(action), flag(history_flag, history)), stat, errmsg)
  end subroutine

  ! Q of each choice, as values(choices, streams).
  subroutine action_values(self, obs, values, history, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    type(*), intent(in), target :: obs(..)
    type(*), intent(inout), target :: values(..)
    logical, intent(in), optional :: history
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%action_values", trimtab_agent_action_values(self%handle, view(obs), &
      view(values), flag(history_flag, history)), stat, errmsg)
  end subroutine

  ! Makes `policy` a frozen copy, which outlives the agent.
  subroutine freeze(self, policy, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    type(trimtab_policy), intent(inout) :: policy
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: old
    integer(c_int) :: status
    old = policy%handle
    status = trimtab_agent_policy(self%handle, policy%handle)
    call finish("agent%policy", status, stat, errmsg)
    if (status == trimtab_ok) status = trimtab_policy_destroy(old)
  end subroutine

  integer(c_int64_t) function steps(self, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    steps = 0
    call get(self, "steps", steps, stat, errmsg)
  end function

  integer(c_int64_t) function updates(self, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    updates = 0
    call get(self, "updates", updates, stat, errmsg)
  end function

  ! Whether the run has its steps: the server's, or else those of the config's `run.steps`.
  logical function done(self, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: answer
    answer = 0
    call finish("agent%done", trimtab_agent_done(self%handle, answer), stat, errmsg)
    done = answer /= 0
  end function

  ! `key` is a path into the metrics, config or metadata: "metadata/solver_step".
  subroutine get(self, key, value, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    character(*), intent(in) :: key
    type(*), intent(inout), target :: value(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("agent%get", trimtab_agent_get(self%handle, c_string(key), view(value)), &
      stat, errmsg)
  end subroutine

  subroutine get_json(self, key, json, stat, errmsg)
    class(trimtab_agent), intent(in) :: self
    character(*), intent(in) :: key
    character(:), allocatable, intent(inout) :: json
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: string
    string = c_null_ptr
    call finish("agent%get_json", trimtab_agent_get_json(self%handle, c_string(key), string), &
      stat, errmsg)
    if (c_associated(string)) call from_c_string(string, json)
  end subroutine

  subroutine policy_load(self, path, overrides, allow_code, stat, errmsg)
    class(trimtab_policy), intent(inout) :: self
    character(*), intent(in) :: path
    character(*), intent(in), optional :: overrides
    logical, intent(in), optional :: allow_code
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: old
    integer(c_int) :: status
    old = self%handle
    status = trimtab_policy_load(self%handle, c_string(path), c_string(overrides), &
      column_major_flag + flag(allow_code_flag, allow_code))
    call finish("policy%load", status, stat, errmsg)
    if (status == trimtab_ok) status = trimtab_policy_destroy(old)
  end subroutine

  subroutine policy_save(self, path, stat, errmsg)
    class(trimtab_policy), intent(in) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("policy%save", trimtab_policy_save(self%handle, c_string(path)), stat, errmsg)
  end subroutine

  subroutine policy_destroy(self, stat, errmsg)
    class(trimtab_policy), intent(inout) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("policy%destroy", trimtab_policy_destroy(self%handle), stat, errmsg)
    self%handle = c_null_ptr
  end subroutine

  subroutine policy_act(self, obs, action, ids, sample, seed, stat, errmsg)
    class(trimtab_policy), intent(in) :: self
    type(*), intent(in), target :: obs(..)
    type(*), intent(inout), target :: action(..)
    type(*), intent(in), target, optional :: ids(..)
    logical, intent(in), optional :: sample
    integer, intent(in), optional :: seed
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int64_t), allocatable :: wide_seed
    if (present(seed)) wide_seed = seed
    call finish("policy%act", trimtab_policy_act(self%handle, view(obs), view(action), view(ids), &
      wide_seed, flag(sample_flag, sample)), stat, errmsg)
  end subroutine

  subroutine policy_ramp(self, share, value, shape, ids, stat, errmsg)
    class(trimtab_policy), intent(in) :: self
    class(*), intent(in) :: share
    type(*), intent(inout), target :: value(..)
    character(*), intent(in), optional :: shape
    type(*), intent(in), target, optional :: ids(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("policy%ramp", trimtab_policy_ramp(self%handle, as_double(share), view(value), &
      c_string(shape), view(ids)), stat, errmsg)
  end subroutine

  subroutine policy_unfamiliar(self, obs, flags, stat, errmsg)
    class(trimtab_policy), intent(in) :: self
    type(*), intent(in), target :: obs(..)
    type(*), intent(inout), target :: flags(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("policy%unfamiliar", trimtab_policy_unfamiliar(self%handle, view(obs), &
      view(flags)), stat, errmsg)
  end subroutine

  subroutine policy_reset(self, ids, stat, errmsg)
    class(trimtab_policy), intent(in) :: self
    type(*), intent(in), target, optional :: ids(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("policy%reset", trimtab_policy_reset(self%handle, view(ids)), stat, errmsg)
  end subroutine

  subroutine policy_get(self, key, value, stat, errmsg)
    class(trimtab_policy), intent(in) :: self
    character(*), intent(in) :: key
    type(*), intent(inout), target :: value(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call finish("policy%get", trimtab_policy_get(self%handle, c_string(key), view(value)), &
      stat, errmsg)
  end subroutine

  subroutine policy_get_json(self, key, json, stat, errmsg)
    class(trimtab_policy), intent(in) :: self
    character(*), intent(in) :: key
    character(:), allocatable, intent(inout) :: json
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: string
    string = c_null_ptr
    call finish("policy%get_json", trimtab_policy_get_json(self%handle, c_string(key), string), &
      stat, errmsg)
    if (c_associated(string)) call from_c_string(string, json)
  end subroutine

end module
