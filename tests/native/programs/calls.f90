! Every call and every kind. Prints results for the test to compare with Python's, and ends with a
! refusal that nobody catches.
program calls
  use, intrinsic :: iso_c_binding, only: c_bool
  use, intrinsic :: iso_fortran_env
  use checks
  use trimtab
  implicit none
  type(trimtab_agent) :: never_created

  call tabular_calls()
  call empty_arrays()
  call text_as_data()
  call narrow_reals()
  call failed_checkpoint()
  call named_arrays()
  call shared_leaf()
  call history()
  call sets()
  call linear_bandit()
  print "(a)", "all checks passed"
  print *, never_created%steps()
  print "(a)", "went on"

contains

  subroutine tabular_calls()
    type(trimtab_agent) :: agent, other, copy
    type(trimtab_policy) :: policy, loaded
    integer :: choice, choices(2), grid(4, 3), wall(2, 3), step
    integer(int8) :: small
    integer, allocatable :: unallocated(:)
    real(real64) :: q(3, 2), v
    logical :: learned, yes
    character(:), allocatable :: json
    character(12) :: brief

    call write_file("q.yaml", "{algorithm: {name: q_learning, learning_rate: 0.5, gamma: 0.9}, " // &
      "observation: {discrete: 4, start: 1}, action: {discrete: 3, start: -1}, seed: 0}")
    call agent%create("missing.yaml", stat=stat, errmsg=message)
    call refused(trimtab_config_error, "missing.yaml: no such config file")
    call agent%create("q.yaml", "algorithm.gama: 0.5", stat=stat, errmsg=message)
    call refused(trimtab_config_error, "Did you mean 'gamma'?")
    call agent%create("q.yaml      ")

    ! Q(2, 1) = 0.5 * 8, and Q(1, 0) = 0.5 * (1 + 0.9 * 4).
    call agent%add(2, 1, 8.0, terminated=.true.)
    call agent%act(1_int8, choice)
    call agent%observe(2_int64, 1.0_real64, truncated=.true._c_bool, action=0)
    call agent%action_values([1, 2], q)
    call check(all(abs(q - reshape([0., 2.3, 0., 0., 0., 4.], [3, 2])) < 1e-6), "Q(choice, stream)")
    call agent%value(1, v)
    call check(abs(v - 2.3) < 1e-6, "V is the greedy Q")
    call agent%value(2, v, action=-1)
    call check(v == 0, "Q of a given action")
    call agent%predict(2, small)
    call check(small == 1, "discrete values are not shifted")

    grid = 99
    wall = reshape([1, 2, 2, 1, 1, 1], [2, 3])
    call agent%predict(wall, grid(1:4:3, :))
    call check(all(grid(1:4:3, :) == wall - 1) .and. all(grid(2:3, :) == 99), "a strided result")

    call agent%act(1, yes, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "logical cannot hold the result, whole numbers from -1 to 1")
    call agent%act("1", choice, stat=stat)
    call check(stat == trimtab_contract_error, "text is no observation")
    call agent%act(real(1, selected_real_kind(18)), choice, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "kind real32 or real64")
    call agent%act(unallocated, choice, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "observation")
    call assumed_size(agent, [1, 2])
    call agent%act(5, choice, stat=stat, errmsg=brief)
    call check(stat /= 0 .and. brief == "observation:", "a short errmsg is filled, and no more")

    call agent%abandon()
    call agent%act([1, 2], choices, ids=[70, -3])
    call agent%observe([3], [0.0], [.false._int16], [.false._int64], ids=[-3_int64])
    call agent%abandon(ids=[70])
    call agent%observe([3], [0.0], ids=[70], stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "70")
    call agent%act(wall(1, 1:0), choices(1:0), ids=choices(1:0))
    call check(agent%steps() == 3, "three steps so far")

    call agent%save("q.tt", metadata='{"step": 12, "grid": [4, 5]}')
    call agent%save("q.tt", metadata="step=13", stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "expected JSON")
    call other%load("q.yaml", stat=stat, errmsg=message)
    call refused(trimtab_checkpoint_error, "q.yaml")
    call other%load("q.tt", overrides="algorithm.learning_rate: 0.25")
    call other%get("metadata/step", step)
    call other%get("metadata/grid", choices)
    call other%get("config/algorithm/learning_rate", v)
    call check(step == 12 .and. all(choices == [4, 5]) .and. v == 0.25, "metadata and settings")
    call other%get_json("config/algorithm/name", json)
    call check(json == '"q_learning"', "text comes as JSON")

    call other%create("q.yaml", "auto_update: false")
    call other%add_store(agent)
    call other%update(force=.true., learned=learned)
    call other%value(2, v)
    call check(learned .and. v > 0, "a forced update learns from the copied store")
    call other%update(learned=learned)
    call check(.not. learned, "nothing more is due")

    call agent%policy(policy)
    copy = agent
    call agent%destroy()
    call agent%destroy()
    call copy%abandon(stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "has been destroyed")
    call policy%save("policy.tt")
    call loaded%load("policy.tt")
    call loaded%get("config/frame_stack", step)
    call loaded%get_json("config/mask", json)
    call check(step == 1 .and. json == "null", "a policy knows its config")
    call loaded%act([2, 1], choices, ids=[5, 6])
    call check(all(choices == [1, 0]), "a policy outlives its agent and its file")
    call loaded%reset(ids=[5])
    call loaded%destroy()
  end subroutine

  ! An empty array is there, and an unallocated one is absent.
  subroutine empty_arrays()
    type(trimtab_agent) :: agent
    type(trimtab_policy) :: policy
    integer, parameter :: none(0) = 0
    integer, allocatable :: freed(:)
    integer :: choices(2), one
    real :: v(2)
    one = 1
    call agent%create("q.yaml", "frame_stack: 2")
    call agent%add([1, 1], [0, 0], [0., 0.], [2, 2], ids=[7, 8])
    call agent%add([2, 2], [1, 1], [9., 9.], terminated=.true., ids=[7, 8])
    call agent%act([1, 2], choices, ids=[7, 8])
    call agent%abandon(ids=[integer ::])
    call agent%abandon([integer(int64) ::], stat)
    call agent%abandon(none + one)
    call agent%act([integer ::], choices(1:0), ids=[integer ::])
    call agent%observe([integer ::], [real ::], [logical ::], ids=[integer ::])
    call agent%observe([1, 2], [0., 0.], terminated=[logical ::], ids=[7, 8], stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "terminated")
    call agent%observe([1, 2], [0., 0.], ids=[7, 8], action=[integer ::], stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "action")
    call agent%value(reshape([1, 2, 1, 2], [2, 2]), v, [integer ::], .true., stat, message)
    call refused(trimtab_contract_error, "action")
    call agent%observe([1, 2], [0., 0.], ids=[7, 8])

    ! Only after the frames 1, 2 is the best choice 1.
    call agent%policy(policy)
    call policy%act([1, 1], choices, ids=[7, 8])
    call policy%reset(ids=[integer ::])
    call policy%act([2, 2], choices, ids=[integer ::], stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "ids")
    call policy%act([2, 2], choices, ids=[7, 8])
    call check(all(choices == 1), "an empty reset keeps every stream's frames")

    call agent%act([1, 2], choices, ids=[7, 8])
    allocate (freed(0))
    call agent%abandon(freed)
    call pass_on_optional(agent, choices(1:0))
    call pass_on(agent, freed)
    call check(stat == 0, "an empty variable can be passed on")
    call pass_on(agent, [integer ::])             ! gfortran leaves this one in doubt
    if (stat /= 0) call refused(trimtab_contract_error, "ids(1:0)")
    call pass_on_optional(agent, [8])
    call agent%observe([1], [0.], ids=[7])
    call agent%observe([1], [0.], ids=[8], stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "8")

    call agent%act([1, 2], choices, ids=[7, 8])
    call pass_on_optional(agent)
    call agent%observe([1, 2], [0., 0.], ids=[7, 8], stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "7")

    call agent%act([1, 2], choices, ids=[7, 8])
    freed = [5]
    deallocate (freed)
    call agent%abandon(freed)
    call agent%observe([1, 2], [0., 0.], ids=[7, 8], stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "7")
  end subroutine

  subroutine pass_on(agent, ids)
    type(trimtab_agent), intent(in) :: agent
    integer, intent(in) :: ids(:)
    call agent%abandon(ids, stat, message)
  end subroutine

  subroutine pass_on_optional(agent, ids)
    type(trimtab_agent), intent(in) :: agent
    integer, intent(in), optional :: ids(:)
    call agent%abandon(ids)
  end subroutine

  ! gfortran 12 gives errmsg the length of the text. Then the message is printed instead.
  subroutine text_as_data()
    type(trimtab_agent) :: agent
    character(300) :: text
    character(8) :: buffers(50)
    integer :: choice
    text = ""
    buffers = "intact"
    call agent%create("q.yaml")
    call agent%get("config/algorithm/name", text, stat, buffers(1))
    call check(stat == trimtab_contract_error, "text is no result")
    call agent%act(text, choice, stat=stat, errmsg=buffers(1))
    call check(stat == trimtab_contract_error, "text is no observation")
    call agent%create("q.yaml", comm=text, stat=stat, errmsg=buffers(1))
    call check(stat /= 0, "text is no communicator")
    call check(all(buffers(2:) == "intact"), "nothing is written past errmsg")
    call agent%act(5, choice, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "observation")
  end subroutine

  ! The nearest real32 to 0.3 lies above it, and the nearest to 0.7 below it.
  subroutine narrow_reals()
    type(trimtab_agent) :: agent
    real(real32) :: pushes(2, 20)
    integer :: t
    call write_file("narrow.yaml", "{algorithm: {name: ppo, hidden: []}, seed: 0, " // &
      "observation: {shape: []}, action: {shape: [2], low: [0.1, 0.7], high: [0.3, 0.9], dtype: float64}}")
    call agent%create("narrow.yaml")
    do t = 1, 20
      call agent%act(0.0, pushes(:, t))
      call agent%observe(0.0, 0.0)
    end do
    call check(maxval(pushes(1, 2:)) == nearest(0.3, -1.0), "rounding stays under the upper bound")
    call check(minval(pushes(2, 2:)) == nearest(0.7, 1.0), "rounding stays over the lower bound")
  end subroutine

  subroutine failed_checkpoint()
    type(trimtab_agent) :: agent
    integer :: t
    call agent%create("q.yaml", "run: {out: kept, checkpoint_every: 100}")
    do t = 1, 2
      call agent%add(2, 1, 8.0, terminated=.true.)
    end do
    call execute_command_line("rm kept/agent.tt; mkdir kept/agent.tt")
    call agent%destroy(stat, message)
    call refused(trimtab_checkpoint_error, "kept/agent.tt")
    call agent%load("q.tt", stat=stat, errmsg=message)
    call refused(trimtab_checkpoint_error, "kept/agent.tt")
    call check(agent%steps() == 2, "an agent that cannot be saved is kept")
    call execute_command_line("rmdir kept/agent.tt")
    call agent%destroy()
    call agent%load("kept/agent.tt")
    call check(agent%steps() == 2, "and is saved once it can be")
  end subroutine

  subroutine assumed_size(agent, states)
    type(trimtab_agent), intent(in) :: agent
    integer, intent(in) :: states(*)
    integer :: choices(2)
    call agent%act(states, choices, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "assumed-size")
  end subroutine

  ! A dict with a leaf of each kind in, and a tuple out, for two streams.
  subroutine named_arrays()
    type(trimtab_agent) :: agent
    type(trimtab_policy) :: policy
    type(trimtab_array) :: obs(7), action(3)
    real(real32), target :: speed(2), push(2, 2)
    real(real64), target :: pressure(3, 4, 2)
    complex(real32), target :: mode(2)
    integer(int16), target :: count(2)
    integer(int64), target :: gear(2)
    logical, target :: open(3, 2), valves(2, 2)
    logical(c_bool), target :: lit(2)
    integer, target :: choice(2)
    integer :: i
    real :: again(2, 2)

    call write_file("named.yaml", "{algorithm: {name: ppo, hidden: [8]}, order: fortran, seed: 0, " // &
      "observation: {dict: {speed: {shape: []}, mode: {shape: [], dtype: complex64}, " // &
      "sensors: {dict: {pressure: {shape: [3, 2], dtype: real64}, open: {multi_binary: 3}}}, " // &
      "count: {shape: [], dtype: int16}, gear: {discrete: 3}, lit: {shape: [], dtype: logical}}}, " // &
      "action: {tuple: [{discrete: 4}, {shape: [2], low: -1, high: 1}, {multi_binary: 2}]}}")
    call agent%create("named.yaml")
    obs = [trimtab_named("sensors/pressure", pressure(:, 1:4:2, :)), trimtab_named("speed", speed), &
      trimtab_named("sensors/open", open), trimtab_named("mode", mode), &
      trimtab_named("count", count), trimtab_named("gear", gear), trimtab_named("lit", lit)]
    action = [trimtab_named("2", valves), trimtab_named("0", choice), trimtab_named("1", push)]

    ! The views follow the variables.
    pressure = reshape([(i, i = 1, 24)], shape(pressure))
    speed = [0.5, 1.5]
    mode = [(1, 2), (3, 4)]
    count = [-7_int16, 7_int16]
    gear = [2, 0]
    open = reshape([.true., .false., .false., .false., .true., .true.], [3, 2])
    lit = [.false., .true.]

    call agent%act(obs(2:), action, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "pressure")
    call agent%act([obs(1), trimtab_named("sped", speed), obs(3:)], action, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "Did you mean 'speed'?")
    call agent%act([obs(1), trimtab_named("speed", mode%im), obs(3:)], action, stat=stat, errmsg=message)
    if (stat == 0) call agent%abandon()           ! a compiler that gets this right is welcome to
    if (stat /= 0) call refused(trimtab_contract_error, "through a pointer")
    call agent%act(speed, action, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "trimtab_named")
    call agent%act(obs, action(:2), stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "action[1]: expected an array to write")

    call agent%act(obs, action)
    print *, "acted", choice, push, merge(1, 0, valves)
    call agent%observe(obs, [1, 2], terminated=[.false., .true.])
    call agent%save("named.tt")
    call agent%predict(obs, action, sample=.true., seed=3)
    print *, "sampled", choice, push, merge(1, 0, valves)
    again = push
    call agent%predict(obs, action, sample=.true.)
    call check(any(again /= push), "samples without a seed are fresh")
    call policy%load("named.tt", overrides="device: cpu")
    call policy%act(obs, action, sample=.true., seed=3)
    call check(all(again == push), "a policy draws as its agent does")
  end subroutine

  ! The field's name sorts first, and yet it is the cells that count the streams.
  subroutine shared_leaf()
    type(trimtab_agent) :: agent
    type(trimtab_array) :: obs(2)
    integer, target :: field(3, 2), copies(3, 2, 3), cell(2, 3)
    integer :: choices(3)
    call write_file("shared.yaml", "{algorithm: q_learning, shared: a_field, order: fortran, " // &
      "observation: {dict: {a_field: {multi_binary: [3, 2]}, cell: {multi_binary: 2}}}, " // &
      "action: {discrete: 2, start: 5}}")
    call agent%create("shared.yaml")
    obs = [trimtab_named("a_field", field), trimtab_named("cell", cell)]
    field = reshape([1, 0, 0, 0, 0, 0], shape(field))
    cell = reshape([0, 1, 1, 1, 0, 0], shape(cell))
    copies = spread(field, 3, 3)
    call agent%act([trimtab_named("a_field", copies), obs(2)], choices, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "got (3, 2, 3)")
    call agent%act(obs, choices(:2), stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "action: expected an array of shape (3)")
    choices = 0
    call agent%act(obs, choices)
    call check(all(choices == 5 .or. choices == 6), "each cell gets a choice")
    field(3, 2) = 1
    cell = 1 - cell
    call agent%observe(obs, [1, 2, 3])
    call agent%save("shared.tt")
  end subroutine

  subroutine history()
    type(trimtab_agent) :: agent
    type(trimtab_policy) :: policy
    real :: frames(2, 3), q(4), v, predicted(1), acted(1)
    integer :: t
    call write_file("stack.yaml", "{algorithm: {name: dqn, hidden: [8]}, frame_stack: 2, seed: 0, " // &
      "observation: {shape: [2]}, action: {discrete: 4}}")
    call agent%create("stack.yaml")
    frames = reshape([1, -2, 3, 4, -5, 6], [2, 3])
    call agent%predict(frames, predicted, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "history")
    call agent%predict(frames, predicted, history=.true.)
    call agent%action_values(frames, q, history=.true.)
    call agent%value(frames, v, history=.true.)
    call agent%policy(policy)
    do t = 1, 3
      call policy%act(frames(:, t), acted)
    end do
    call check(all([predicted, acted] == maxloc(q, 1) - 1), "a policy keeps its own frames")
    call check(abs(v - maxval(q)) < 1e-6, "V of a history")
    call agent%save("stack.tt", store=.false.)
    print *, "values", q
  end subroutine

  ! Room for five drops, of which `count` are real.
  subroutine sets()
    type(trimtab_agent) :: agent
    type(trimtab_array) :: obs(2)
    real, target :: drops(2, 5)
    integer, target :: count
    real :: q(2), again(2)
    integer :: t, choice
    call write_file("sets.yaml", "{algorithm: {name: dqn, hidden: [4], batch_size: 4, " // &
      "learning_starts: 4, train_every: 1}, observation: {sequence: {shape: [2]}, max_size: 5}, " // &
      "action: {discrete: 2}, order: fortran, seed: 0}")
    call agent%create("sets.yaml")
    obs = [trimtab_named("count", count), trimtab_named("items", drops)]
    drops = reshape([(sin(real(t)), t = 1, 10)], shape(drops))
    count = 6
    call agent%act(obs, choice, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "the count must be from 0 to 5")
    count = 0
    do t = 1, 5
      call agent%act(obs, choice)
      count = t
      call agent%observe(obs, choice)
    end do
    call check(agent%updates() > 0, "sets are learned from")

    count = 2
    call agent%action_values(obs, q)
    print *, "set", drops(:, :2), q
    drops(:, :2) = drops(:, 2:1:-1)
    drops(:, 3:) = 77
    call agent%action_values(obs, again)
    call check(all(abs(again - q) < 1e-6), "neither the order nor the padding counts")
    call agent%save("sets.tt", store=.false.)
  end subroutine

  ! Each arm pays its own entry of the context.
  subroutine linear_bandit()
    type(trimtab_agent) :: agent
    real :: context(2)
    integer :: t, arm, arms(2)
    call write_file("linear.yaml", "{algorithm: lin_ucb, observation: {shape: [2]}, " // &
      "action: {discrete: 2, start: 1}, seed: 0}")
    call agent%create("linear.yaml")
    do t = 1, 60
      context = [sin(real(t)), cos(2.5 * t)]
      call agent%act(context, arm)
      call agent%observe(reward=context(arm), terminated=.true.)
    end do
    call agent%predict(reshape([0.6, 0.1, -0.6, -0.1], [2, 2]), arms)
    call check(all(arms == [1, 2]), "the best arm follows the context")
  end subroutine

end program
