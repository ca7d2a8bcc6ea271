! A baseline, a limit on change, a ramp, costs and a log, from Fortran.
program limits
  use checks
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  type(trimtab_policy) :: policy
  real(8), target :: heat(1), pid(1)
  real(8) :: action(1), last(1), value(1)
  logical :: unfamiliar
  integer :: t

  call write_file("log.csv", "heat,pid,reward,wear,terminated" // new_line("a") // &
    "310,290,1,2,1" // new_line("a") // "330,300,0,3,1")
  call write_file("agent.yaml", "{algorithm: {name: sac, hidden: [4], batch_size: 4}, seed: 0, " // &
    "observation: {dict: {heat: {shape: [1]}, pid: {shape: [1]}}}, baseline: pid, " // &
    "action: {shape: [1], low: 280, high: 310}, max_change: 2, cost_limit: 5, " // &
    "log: {path: log.csv, convention: action_follows, " // &
    "columns: {observations: {heat: heat, pid: pid}, actions: pid, costs: wear}}}")
  call agent%create("agent.yaml")
  heat = 320
  pid = 300
  last = 280
  do t = 1, 3
    call agent%act([trimtab_named("heat", heat), trimtab_named("pid", pid)], action)
    call check(abs(action(1) - last(1) - 2) < 1e-3, "the action moves by max_change")
    call agent%ramp(0.25, value)
    call check(abs(value(1) - last(1) - 0.5) < 1e-3, "a ramp is linear")
    call agent%ramp(0.25d0, value, "smooth")
    call check(abs(value(1) - last(1) - 0.13) < 1e-3, "or smooth")
    call agent%observe([trimtab_named("heat", heat), trimtab_named("pid", pid)], 0.0, &
      stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "cost_limit")
    call agent%observe([trimtab_named("heat", heat), trimtab_named("pid", pid)], 0.0, cost=t)
    last = action
  end do
  call agent%add([trimtab_named("heat", heat), trimtab_named("pid", pid)], action, 0.0, &
    terminated=.true., cost=7.0)
  call agent%save("agent.tt")

  call agent%policy(policy)
  call policy%unfamiliar([trimtab_named("heat", heat), trimtab_named("pid", pid)], unfamiliar)
  call check(.not. unfamiliar, "the usual heat is familiar")
  call policy%act([trimtab_named("heat", heat), trimtab_named("pid", pid)], action)
  call policy%ramp(0.5, value)
  call check(abs(value(1) - 281) < 1e-3, "a policy ramps from rest")
  heat = 0
  call policy%unfamiliar([trimtab_named("heat", heat), trimtab_named("pid", pid)], unfamiliar)
  call check(unfamiliar, "a dead sensor is not")
end program
