#include "server/core/calls/request_checks.h"

namespace rdv::core {
namespace {

void check_name(const std::string& name) {
    if (name.empty()) {
        throw Refusal(v1::Error::INVALID, "a name cannot be empty");
    }
    check_limit("the name's length in bytes", name.size(), limits::name_bytes);
}

void check_labels(std::initializer_list<const std::string*> labels) {
    for (const auto* label : labels) {
        check_limit("the length of a host, program or job name in bytes", label->size(), limits::label_bytes);
    }
}

void check_ranks(const google::protobuf::RepeatedPtrField<v1::Client>& ranks) {
    for (const auto& rank : ranks) {
        check_labels({&rank.host(), &rank.program()});
    }
}

void check_job(const v1::Job& job) {
    check_limit("the size of the job's mask of CPUs in bytes", job.cpus().size(), limits::label_bytes);
    check_labels(
        {&job.scheduler_job(), &job.submission(), &job.mpi(), &job.mpi_job(), &job.machine(), &job.scheduler()});
    check_limit("the number of the job's output files", static_cast<std::size_t>(job.output_files_size()), 2);
    for (const auto* list : {&job.devices(), &job.addresses(), &job.output_files()}) {
        for (const auto& label : *list) {
            check_labels({&label});
        }
    }
}

} // namespace

void check_request(const v1::Request& request, const Budget& budget) {
    // For a request that makes the server keep data under that name.
    const auto check_new = [&](const std::string& name) {
        check_name(name);
        budget.check_room(request.ByteSizeLong());
    };
    switch (request.operation_case()) {
    case v1::Request::kOpenLease:
        return check_labels({&request.open_lease().client().host(), &request.open_lease().client().program()});
    case v1::Request::kPublish:
        check_limit("the value's size in bytes", request.publish().value().size(), limits::value_bytes);
        check_limit("the attributes' size in bytes", request.publish().attributes().size(), limits::label_bytes);
        return check_new(request.publish().name());
    case v1::Request::kLookup:
        return check_name(request.lookup().name());
    case v1::Request::kUnpublish:
        return check_name(request.unpublish().name());
    case v1::Request::kEnterFence:
        return check_name(request.enter_fence().name());
    case v1::Request::kPair:
        check_limit("the offer's size in bytes", request.pair().offer().size(), limits::value_bytes);
        check_labels({&request.pair().route()});
        return check_new(request.pair().place());
    case v1::Request::kWriteChunk:
        check_limit("the chunk's size in bytes", request.write_chunk().chunk().data().size(), limits::value_bytes);
        return check_new(request.write_chunk().stream());
    case v1::Request::kReadChunk:
        return check_name(request.read_chunk().stream());
    case v1::Request::kJoinGroup:
        check_job(request.join_group().job());
        return check_new(request.join_group().name());
    case v1::Request::kCancelGroup:
        check_name(request.cancel_group().name());
        return check_labels({&request.cancel_group().submission()});
    case v1::Request::kReportMember:
        return check_ranks(request.report_member().ranks());
    case v1::Request::kReportStep:
        return check_ranks(request.report_step().ranks());
    case v1::Request::kStartStep:
        return check_new(request.start_step().group());
    case v1::Request::kAwaitHosts:
        return check_name(request.await_hosts().group());
    case v1::Request::kReleaseGroup:
        return check_name(request.release_group().name());
    case v1::Request::kCreateSubmission: {
        const auto& submission = request.create_submission().submission();
        check_labels({&submission.id(), &submission.scheduler()});
        check_limit("the recipe's size in bytes", submission.recipe().size(), limits::value_bytes);
        return check_new(submission.group());
    }
    case v1::Request::kUpdateSubmission:
        return check_limit("the ledger's size in bytes", request.update_submission().ledger().ByteSizeLong(),
                           limits::value_bytes);
    case v1::Request::kReadOutput:
        return check_name(request.read_output().group());
    default:
        return;
    }
}

} // namespace rdv::core
