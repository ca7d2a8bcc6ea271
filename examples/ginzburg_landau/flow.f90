! The complex Ginzburg-Landau equation, a model of an unstable open flow such as a wake:
!
!   dq/dt = -nu dq/dx + gamma d2q/dx2 + mu(x) q - a |q|^2 q + sum_k u_k b_k(x)
!
! Disturbances travel downstream and grow where mu > 0. Left alone, they settle on a limit cycle.
! Fourth-order differences in x, with q = 0 beyond the ends; classical Runge-Kutta in t.
module flow
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none
  private
  public :: points, actuators, periods, period, x, disturb, advance, cost, seed_disturbances

  integer, parameter :: points = 64, actuators = 6
  integer, parameter :: periods = 100           ! control periods in an episode
  real(real64), parameter :: period = 0.5_real64

  integer :: i
  real(real64), parameter :: dx = 0.75_real64
  real(real64), parameter :: x(points) = [(-22 + dx * i, i = 0, points - 1)]

  complex(real64), parameter :: nu = (2.0_real64, 0.4_real64), gamma = (1.0_real64, -1.0_real64)
  real(real64), parameter :: mu(points) = 0.46_real64 - 0.005_real64 * x**2
  real(real64), parameter :: a = 0.1_real64

  real(real64), parameter :: sites(actuators) = [-9, -6, -3, 0, 3, 6], width = 1.5_real64
  real(real64), parameter :: b(points, actuators) = 0.5_real64 * &
    exp(-((spread(x, 2, actuators) - spread(sites, 1, points)) / width)**2)
  real(real64), parameter :: price_of_effort = 0.1_real64

contains

  subroutine seed_disturbances(seed)
    integer, intent(in) :: seed
    integer :: n, k
    call random_seed(size=n)
    call random_seed(put=[(1000003 * seed + 7919 * k, k = 1, n)])
  end subroutine

  ! A wave packet of random place, strength, phase and wavelength.
  subroutine disturb(q)
    complex(real64), intent(out) :: q(points)
    real(real64), parameter :: pi = acos(-1.0_real64)
    real(real64) :: r(4)
    call random_number(r)
    associate (centre => -12 + 10 * r(1), strength => 0.3_real64 + 0.7_real64 * r(2), &
               phase => 2 * pi * r(3), wavenumber => r(4) - 0.5_real64)
      q = strength * exp(cmplx(-((x - centre) / 4)**2, phase + wavenumber * x, real64))
    end associate
  end subroutine

  ! One control period, with the actuators held at u.
  pure subroutine advance(q, u)
    complex(real64), intent(inout) :: q(points)
    real(real64), intent(in) :: u(actuators)
    integer, parameter :: substeps = 5
    real(real64), parameter :: dt = period / substeps
    complex(real64), dimension(points) :: k1, k2, k3, k4
    real(real64) :: force(points)
    integer :: step
    force = matmul(b, u)
    do step = 1, substeps
      k1 = tendency(q) + force
      k2 = tendency(q + dt / 2 * k1) + force
      k3 = tendency(q + dt / 2 * k2) + force
      k4 = tendency(q + dt * k3) + force
      q = q + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    end do
  end subroutine

  pure function tendency(q)
    complex(real64), intent(in) :: q(points)
    complex(real64) :: tendency(points), p(-1:points + 2)
    p = 0
    p(1:points) = q
    associate (far_left => p(-1:points - 2), left => p(0:points - 1), &
               right => p(2:points + 1), far_right => p(3:points + 2))
      tendency = -nu * (8 * (right - left) - (far_right - far_left)) / (12 * dx) &
        + gamma * (16 * (right + left) - (far_right + far_left) - 30 * q) / (12 * dx**2) &
        + (mu - a * energy_density(q)) * q
    end associate
  end function

  ! The disturbance's energy, plus the price of the actuators' effort.
  pure real(real64) function cost(q, u)
    complex(real64), intent(in) :: q(points)
    real(real64), intent(in) :: u(actuators)
    cost = sum(energy_density(q)) * dx + price_of_effort * sum(u**2)
  end function

  elemental real(real64) function energy_density(q)
    complex(real64), intent(in) :: q
    energy_density = real(q)**2 + aimag(q)**2
  end function

end module
