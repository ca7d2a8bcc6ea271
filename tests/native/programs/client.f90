! A solver that is a client of the server in "run". Its observations count from 0.
program client
  use checks
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  real :: field(3, 2), action(2), halfway(2), before(2)
  integer :: t

  call agent%connect("nowhere", timeout=0, stat=stat, errmsg=message)
  call refused(trimtab_connect_error, "no server in 0 s")
  call agent%connect("unordered", timeout=60.0, stat=stat, errmsg=message)
  call refused(trimtab_config_error, "Add `order: fortran`")
  call agent%connect("run")

  field = 0
  call agent%act(transpose(field), action, stat=stat, errmsg=message)
  call refused(trimtab_contract_error, "expected shape (3, 2, ...)")
  call agent%save("agent.tt", stat=stat, errmsg=message)
  call refused(trimtab_contract_error, "connected to a server")
  call agent%predict(field, action)
  call agent%act(field, action)
  call agent%abandon()

  before = 0
  t = 0
  do while (.not. agent%done())
    call agent%act(field, action)
    call agent%ramp(0.5, halfway)
    call check(all(abs(halfway - (before + action) / 2) < 1e-6), "the ramp is half way")
    before = action
    t = t + 1
    field(3, 1) = t
    call agent%observe(field, action(1))
    call agent%update()
    call check(agent%steps() == t, "the server has counted the step")
  end do
  call check(t == 6, "the run has its steps")
  call agent%act(field, action, stat=stat, errmsg=message)
  call refused(trimtab_finished, "is done, with 6 steps")
  call agent%act(field, action)
  error stop "an act with no stat must end the program"
end program
