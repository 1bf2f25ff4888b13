! Fills rdv_mpi_calls (see mpi_calls.h) from the MPI that this file is compiled with.
! rdv.f90 includes it; programs use nothing in here directly.
module rdv_glue
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  private
  public :: rdv_mpi_calls, mpi_calls, from_c

  type, bind(C) :: rdv_mpi_calls
    integer(c_size_t) :: struct_size = 0
    integer(c_int) :: running = 0, comm_null = 0, comm_world = 0, comm_self = 0, errors_return = 0
    type(c_funptr) :: callbacks(21) = c_null_funptr
  end type

  interface
    subroutine rdv_mpi_finalizing() bind(C)
    end subroutine
  end interface

contains

  function mpi_calls() result(calls)
    type(rdv_mpi_calls) :: calls
    logical :: initialized, finalized
    calls%struct_size = c_sizeof(calls)
    call MPI_Initialized(initialized)
    call MPI_Finalized(finalized)
    if (finalized .or. .not. initialized) return
    calls%running = 1
    calls%comm_null = MPI_COMM_NULL%MPI_VAL
    calls%comm_world = MPI_COMM_WORLD%MPI_VAL
    calls%comm_self = MPI_COMM_SELF%MPI_VAL
    calls%errors_return = MPI_ERRORS_RETURN%MPI_VAL
    calls%callbacks(1) = c_funloc(rdv_f_get_library_version)
    calls%callbacks(2) = c_funloc(rdv_f_error_string)
    calls%callbacks(3) = c_funloc(rdv_f_comm_rank)
    calls%callbacks(4) = c_funloc(rdv_f_comm_size)
    calls%callbacks(5) = c_funloc(rdv_f_comm_test_inter)
    calls%callbacks(6) = c_funloc(rdv_f_comm_dup)
    calls%callbacks(7) = c_funloc(rdv_f_comm_free)
    calls%callbacks(8) = c_funloc(rdv_f_comm_get_errhandler)
    calls%callbacks(9) = c_funloc(rdv_f_comm_set_errhandler)
    calls%callbacks(10) = c_funloc(rdv_f_errhandler_free)
    calls%callbacks(11) = c_funloc(rdv_f_ibcast)
    calls%callbacks(12) = c_funloc(rdv_f_iallgather)
    calls%callbacks(13) = c_funloc(rdv_f_iallreduce_min)
    calls%callbacks(14) = c_funloc(rdv_f_test)
    calls%callbacks(15) = c_funloc(rdv_f_open_port)
    calls%callbacks(16) = c_funloc(rdv_f_close_port)
    calls%callbacks(17) = c_funloc(rdv_f_comm_accept)
    calls%callbacks(18) = c_funloc(rdv_f_comm_connect)
    calls%callbacks(19) = c_funloc(rdv_f_intercomm_merge)
    calls%callbacks(20) = c_funloc(rdv_f_watch_finalize)
    calls%callbacks(21) = c_funloc(rdv_f_iprobe)
  end function

  function from_c(text) result(string)
    character(kind=c_char), intent(in) :: text(*)
    character(:), allocatable :: string
    integer :: length
    length = 0
    do while (text(length + 1) /= c_null_char)
      length = length + 1
    end do
    allocate (character(length) :: string)
    string = transfer(text(1:length), string)
  end function

  subroutine to_c(string, text)
    character(*), intent(in) :: string
    character(kind=c_char), intent(inout) :: text(*)
    text(1:len(string)) = transfer(string, text(1:len(string)))
  end subroutine

  integer(c_int) function rdv_f_get_library_version(text) result(code) bind(C)
    character(kind=c_char), intent(inout) :: text(*)
    character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
    integer :: length
    call MPI_Get_library_version(version, length, code)
    if (code == MPI_SUCCESS) call to_c(trim(version), text)
  end function

  integer(c_int) function rdv_f_error_string(error, text) result(code) bind(C)
    integer(c_int), value :: error
    character(kind=c_char), intent(inout) :: text(*)
    character(MPI_MAX_ERROR_STRING) :: message
    integer :: length
    call MPI_Error_string(error, message, length, code)
    if (code == MPI_SUCCESS) call to_c(trim(message), text)
  end function

  integer(c_int) function rdv_f_comm_rank(comm, rank) result(code) bind(C)
    integer(c_int), value :: comm
    integer(c_int), intent(out) :: rank
    call MPI_Comm_rank(MPI_Comm(comm), rank, code)
  end function

  integer(c_int) function rdv_f_comm_size(comm, ranks) result(code) bind(C)
    integer(c_int), value :: comm
    integer(c_int), intent(out) :: ranks
    call MPI_Comm_size(MPI_Comm(comm), ranks, code)
  end function

  integer(c_int) function rdv_f_comm_test_inter(comm, is_inter) result(code) bind(C)
    integer(c_int), value :: comm
    integer(c_int), intent(out) :: is_inter
    logical :: flag
    call MPI_Comm_test_inter(MPI_Comm(comm), flag, code)
    is_inter = merge(1, 0, flag)
  end function

  integer(c_int) function rdv_f_comm_dup(comm, copy) result(code) bind(C)
    integer(c_int), value :: comm
    type(MPI_Comm), intent(out) :: copy
    call MPI_Comm_dup(MPI_Comm(comm), copy, code)
  end function

  integer(c_int) function rdv_f_comm_free(comm) result(code) bind(C)
    integer(c_int), value :: comm
    type(MPI_Comm) :: object
    object = MPI_Comm(comm)
    call MPI_Comm_free(object, code)
  end function

  integer(c_int) function rdv_f_comm_get_errhandler(comm, handler) result(code) bind(C)
    integer(c_int), value :: comm
    type(MPI_Errhandler), intent(out) :: handler
    call MPI_Comm_get_errhandler(MPI_Comm(comm), handler, code)
  end function

  integer(c_int) function rdv_f_comm_set_errhandler(comm, handler) result(code) bind(C)
    integer(c_int), value :: comm, handler
    call MPI_Comm_set_errhandler(MPI_Comm(comm), MPI_Errhandler(handler), code)
  end function

  integer(c_int) function rdv_f_errhandler_free(handler) result(code) bind(C)
    integer(c_int), value :: handler
    type(MPI_Errhandler) :: object
    object = MPI_Errhandler(handler)
    call MPI_Errhandler_free(object, code)
  end function

  integer(c_int) function rdv_f_ibcast(buffer, bytes, root, comm, request) result(code) bind(C)
    integer(c_int), value :: bytes, root, comm
    integer(c_int8_t), asynchronous :: buffer(bytes)
    type(MPI_Request), intent(out) :: request
    call MPI_Ibcast(buffer, bytes, MPI_BYTE, root, MPI_Comm(comm), request, code)
  end function

  integer(c_int) function rdv_f_iallgather(own, bytes, gathered, total_bytes, comm, request) result(code) bind(C)
    integer(c_int), value :: bytes, total_bytes, comm
    integer(c_int8_t), asynchronous :: own(bytes), gathered(total_bytes)
    type(MPI_Request), intent(out) :: request
    call MPI_Iallgather(own, bytes, MPI_BYTE, gathered, bytes, MPI_BYTE, MPI_Comm(comm), request, code)
  end function

  integer(c_int) function rdv_f_iallreduce_min(own, least, comm, request) result(code) bind(C)
    integer(c_int), asynchronous :: own, least
    integer(c_int), value :: comm
    type(MPI_Request), intent(out) :: request
    call MPI_Iallreduce(own, least, 1, MPI_INT, MPI_MIN, MPI_Comm(comm), request, code)
  end function

  integer(c_int) function rdv_f_test(request, done) result(code) bind(C)
    integer(c_int), value :: request
    integer(c_int), intent(out) :: done
    type(MPI_Request) :: object
    type(MPI_Status) :: status
    logical :: flag
    object = MPI_Request(request)
    call MPI_Test(object, flag, status, code)
    done = merge(1, 0, flag)
  end function

  integer(c_int) function rdv_f_iprobe(comm) result(code) bind(C)
    integer(c_int), value :: comm
    type(MPI_Status) :: status
    logical :: found
    call MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_Comm(comm), found, status, code)
  end function

  integer(c_int) function rdv_f_open_port(text) result(code) bind(C)
    character(kind=c_char), intent(inout) :: text(*)
    character(MPI_MAX_PORT_NAME) :: port
    call MPI_Open_port(MPI_INFO_NULL, port, code)
    if (code == MPI_SUCCESS) call to_c(trim(port), text)
  end function

  integer(c_int) function rdv_f_close_port(port) result(code) bind(C)
    character(kind=c_char), intent(in) :: port(*)
    call MPI_Close_port(from_c(port), code)
  end function

  integer(c_int) function rdv_f_comm_accept(port, comm, inter) result(code) bind(C)
    character(kind=c_char), intent(in) :: port(*)
    integer(c_int), value :: comm
    type(MPI_Comm), intent(out) :: inter
    call MPI_Comm_accept(from_c(port), MPI_INFO_NULL, 0, MPI_Comm(comm), inter, code)
  end function

  integer(c_int) function rdv_f_comm_connect(port, comm, inter) result(code) bind(C)
    character(kind=c_char), intent(in) :: port(*)
    integer(c_int), value :: comm
    type(MPI_Comm), intent(out) :: inter
    call MPI_Comm_connect(from_c(port), MPI_INFO_NULL, 0, MPI_Comm(comm), inter, code)
  end function

  integer(c_int) function rdv_f_intercomm_merge(inter, high, merged) result(code) bind(C)
    integer(c_int), value :: inter, high
    type(MPI_Comm), intent(out) :: merged
    call MPI_Intercomm_merge(MPI_Comm(inter), high /= 0, merged, code)
  end function

  subroutine on_finalize(comm, key, attribute, state, code)
    type(MPI_Comm) :: comm
    integer :: key, code
    integer(MPI_ADDRESS_KIND) :: attribute, state
    ! MPI fixes the arguments. This keeps compilers from warning that they are unused.
    if (.false.) print *, comm%MPI_VAL, key, attribute, state
    call rdv_mpi_finalizing()
    code = MPI_SUCCESS
  end subroutine

  integer(c_int) function rdv_f_watch_finalize() result(code) bind(C)
    integer :: key
    call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, key, 0_MPI_ADDRESS_KIND, code)
    if (code == MPI_SUCCESS) call MPI_Comm_set_attr(MPI_COMM_SELF, key, 0_MPI_ADDRESS_KIND, code)
  end function

end module
