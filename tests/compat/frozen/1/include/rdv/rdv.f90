! <rdv/mpi.h> for Fortran. Compile it with the program:
!
!   mpifort PREFIX/include/rdv/rdv.f90 app.f90 $(pkg-config --libs rdvclient)
!
! Communicators are integers (use mpi) or of type(MPI_Comm) (use mpi_f08). Trailing blanks in names do not count.
include "rdv_glue.f90"

module rdv
  use, intrinsic :: iso_c_binding
  use mpi_f08, only: MPI_Comm
  use rdv_glue
  implicit none
  private
  public :: rdv_comm_join, rdv_comm_accept, rdv_comm_connect, rdv_comm_late_jobs, rdv_comm_grow, rdv_comm_device
  public :: rdv_comm_check, rdv_comm_leave, rdv_last_error

  integer, parameter, public :: RDV_OK = 0, RDV_INVALID = 1, RDV_NOT_FOUND = 2, RDV_EXISTS = 3, RDV_TIMED_OUT = 4, &
    RDV_CANCELLED = 5, RDV_MISMATCH = 6, RDV_GROUP_FULL = 7, RDV_GROUP_ENDED = 8, RDV_GROUP_FAILED = 9, &
    RDV_PEER_GONE = 10, RDV_LIMIT = 11, RDV_STORAGE = 12, RDV_STOPPED = 13, RDV_HISTORY_DROPPED = 14, &
    RDV_UNSUPPORTED = 15, RDV_BAD_URI = 16, RDV_DENIED = 17, RDV_MPI = 18, RDV_SYSTEM = 19
  integer, parameter, public :: RDV_ON_DEATH_DEFAULT = 0, RDV_ON_DEATH_END = 1, RDV_ON_DEATH_NOTIFY = 2
  real(c_double), parameter, public :: RDV_NO_WAIT = 0.001_c_double, RDV_NO_TIMEOUT = -1

  ! The fields are described in rdv.h. This module sets struct_size.
  type, bind(C), public :: rdv_options
    integer(c_size_t) :: struct_size = 0
    real(c_double) :: timeout_seconds = 0
    type(c_funptr) :: interrupted = c_null_funptr
    type(c_ptr) :: context = c_null_ptr
    type(c_funptr) :: death_handler = c_null_funptr
    integer(c_int64_t) :: index = 0
    real(c_double) :: last_call_seconds = 0
    integer(c_int) :: min_jobs = 0, has_index = 0, growable = 0, on_death = 0, quiet = 0, share_devices = 0
  end type

  interface rdv_comm_join
    module procedure join, join_f08
  end interface
  interface rdv_comm_accept
    module procedure accept, accept_f08
  end interface
  interface rdv_comm_connect
    module procedure connect, connect_f08
  end interface
  interface rdv_comm_late_jobs
    module procedure late_jobs, late_jobs_f08
  end interface
  interface rdv_comm_grow
    module procedure grow, grow_f08
  end interface
  interface rdv_comm_device
    module procedure choose_device, choose_device_f08
  end interface

  abstract interface
    integer(c_int) function gives_comm(calls, name, comm, options, new_comm) bind(C)
      import
      type(rdv_mpi_calls), intent(in) :: calls
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: comm
      type(rdv_options), intent(in) :: options
      integer(c_int), intent(inout) :: new_comm
    end function
    integer(c_int) function takes_group(group) bind(C)
      import
      character(kind=c_char), intent(in) :: group(*)
    end function
  end interface
  procedure(gives_comm), bind(C, name="rdv_mpi_accept") :: c_accept
  procedure(gives_comm), bind(C, name="rdv_mpi_connect") :: c_connect
  procedure(gives_comm), bind(C, name="rdv_mpi_grow") :: c_grow
  procedure(takes_group), bind(C, name="rdv_mpi_check") :: c_check
  procedure(takes_group), bind(C, name="rdv_mpi_leave") :: c_leave

  interface
    integer(c_int) function c_join(calls, group, jobs, local, options, merged) bind(C, name="rdv_mpi_join")
      import
      type(rdv_mpi_calls), intent(in) :: calls
      character(kind=c_char), intent(in) :: group(*)
      integer(c_int), value :: jobs, local
      type(rdv_options), intent(in) :: options
      integer(c_int), intent(inout) :: merged
    end function
    integer(c_int) function c_late_jobs(calls, group, merged, jobs) bind(C, name="rdv_mpi_late_jobs")
      import
      type(rdv_mpi_calls), intent(in) :: calls
      character(kind=c_char), intent(in) :: group(*)
      integer(c_int), value :: merged
      integer(c_int), intent(inout) :: jobs
    end function
    integer(c_int) function c_device(calls, comm, options, device) bind(C, name="rdv_mpi_device")
      import
      type(rdv_mpi_calls), intent(in) :: calls
      integer(c_int), value :: comm
      type(rdv_options), intent(in) :: options
      integer(c_int), intent(inout) :: device
    end function
    type(c_ptr) function c_last_error() bind(C, name="rdv_last_error")
      import
    end function
  end interface

contains

  function sized(options)
    type(rdv_options), intent(in), optional :: options
    type(rdv_options) :: sized
    if (present(options)) sized = options
    sized%struct_size = c_sizeof(sized)
  end function

  function rdv_last_error() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer, contiguous :: text(:)
    call c_f_pointer(c_last_error(), text, [4096])
    message = from_c(text)
  end function

  subroutine rdv_comm_check(group, status)
    character(*), intent(in) :: group
    integer, intent(out) :: status
    status = c_check(trim(group)//c_null_char)
  end subroutine

  subroutine rdv_comm_leave(group, status)
    character(*), intent(in) :: group
    integer, intent(out) :: status
    status = c_leave(trim(group)//c_null_char)
  end subroutine

  subroutine join(group, jobs, local, merged, status, options)
    character(*), intent(in) :: group
    integer, intent(in) :: jobs
    integer, intent(in) :: local
    integer, intent(inout) :: merged
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    status = c_join(mpi_calls(), trim(group)//c_null_char, jobs, local, sized(options), merged)
  end subroutine

  subroutine join_f08(group, jobs, local, merged, status, options)
    character(*), intent(in) :: group
    integer, intent(in) :: jobs
    type(MPI_Comm), intent(in) :: local
    type(MPI_Comm), intent(inout) :: merged
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    call join(group, jobs, local%MPI_VAL, merged%MPI_VAL, status, options)
  end subroutine

  subroutine accept(name, local, inter, status, options)
    character(*), intent(in) :: name
    integer, intent(in) :: local
    integer, intent(inout) :: inter
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    status = c_accept(mpi_calls(), trim(name)//c_null_char, local, sized(options), inter)
  end subroutine

  subroutine accept_f08(name, local, inter, status, options)
    character(*), intent(in) :: name
    type(MPI_Comm), intent(in) :: local
    type(MPI_Comm), intent(inout) :: inter
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    call accept(name, local%MPI_VAL, inter%MPI_VAL, status, options)
  end subroutine

  subroutine connect(name, local, inter, status, options)
    character(*), intent(in) :: name
    integer, intent(in) :: local
    integer, intent(inout) :: inter
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    status = c_connect(mpi_calls(), trim(name)//c_null_char, local, sized(options), inter)
  end subroutine

  subroutine connect_f08(name, local, inter, status, options)
    character(*), intent(in) :: name
    type(MPI_Comm), intent(in) :: local
    type(MPI_Comm), intent(inout) :: inter
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    call connect(name, local%MPI_VAL, inter%MPI_VAL, status, options)
  end subroutine

  subroutine late_jobs(group, merged, jobs, status)
    character(*), intent(in) :: group
    integer, intent(inout) :: jobs
    integer, intent(in) :: merged
    integer, intent(out) :: status
    status = c_late_jobs(mpi_calls(), trim(group)//c_null_char, merged, jobs)
  end subroutine

  subroutine late_jobs_f08(group, merged, jobs, status)
    character(*), intent(in) :: group
    integer, intent(inout) :: jobs
    type(MPI_Comm), intent(in) :: merged
    integer, intent(out) :: status
    call late_jobs(group, merged%MPI_VAL, jobs, status)
  end subroutine

  subroutine grow(group, merged, grown, status, options)
    character(*), intent(in) :: group
    integer, intent(in) :: merged
    integer, intent(inout) :: grown
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    status = c_grow(mpi_calls(), trim(group)//c_null_char, merged, sized(options), grown)
  end subroutine

  subroutine grow_f08(group, merged, grown, status, options)
    character(*), intent(in) :: group
    type(MPI_Comm), intent(in) :: merged
    type(MPI_Comm), intent(inout) :: grown
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    call grow(group, merged%MPI_VAL, grown%MPI_VAL, status, options)
  end subroutine

  subroutine choose_device(comm, device, status, options)
    integer, intent(inout) :: device
    integer, intent(in) :: comm
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    status = c_device(mpi_calls(), comm, sized(options), device)
  end subroutine

  subroutine choose_device_f08(comm, device, status, options)
    integer, intent(inout) :: device
    type(MPI_Comm), intent(in) :: comm
    integer, intent(out) :: status
    type(rdv_options), intent(in), optional :: options
    call choose_device(comm%MPI_VAL, device, status, options)
  end subroutine

end module
