#pragma once

// The processes of Open MPI that started this rank.
namespace lockstep::detail {

/// Whether a launcher has told this process how to find the other ranks.
bool has_launcher();

/// The id of the mpirun among this process's ancestors; 0 if it is on another host, or there is none.
int find_mpirun();

/// Has mpirun end the job without hearing from every host. After an ordinary abort it would wait for a host that is
/// cut off until TCP gives up. Does nothing unless mpirun is on this host.
void make_mpirun_give_up();

}  // namespace lockstep::detail
