package authority

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/lease"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// Workers returns the lease API.
func (p *Plugin) Workers(log *receipts.Log) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST "+lease.AcquirePath, endpoint(p, log, (*job).acquire))
	mux.Handle("POST "+lease.ReportPath, endpoint(p, log, (*job).report))
	return mux
}

// A job is one request of a worker's.
type job struct {
	*Plugin
	log    *receipts.Log
	policy *policy.Policy
	worker *policy.Worker
	record *receipts.Record

	reference
	op       review.Operation
	approval review.Review
}

// endpoint authenticates a worker, reads its request, and records any refusal.
func endpoint[Request, Answer any](p *Plugin, log *receipts.Log, serve func(*job, context.Context, Request) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		j := &job{Plugin: p, log: log, policy: p.inForce()}
		token, _ := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer ")
		if j.worker = j.policy.Leases.Authenticate(token); j.worker == nil {
			w.Header().Set("WWW-Authenticate", `Bearer realm="waybill"`)
			http.Error(w, "the bearer token is not that of a worker in the policy's leases.workers", http.StatusUnauthorized)
			return
		}
		var request Request
		body := http.MaxBytesReader(w, req.Body, j.policy.Limits.MessageBytes)
		if err := json.UnmarshalRead(body, &request, json.RejectUnknownMembers(true)); err != nil {
			http.Error(w, "the request cannot be read: "+err.Error(), http.StatusBadRequest)
			return
		}
		j.record = &receipts.Record{
			Kind: receipts.KindExecutionLease, ID: receipts.NewID(), Worker: j.worker.Name,
			PolicyVersion: j.policy.Version, PolicyDigest: j.policy.Digest,
		}
		w.Header().Set("Content-Type", "application/json")
		answer, err := serve(j, context.WithoutCancel(req.Context()), request)
		if err == nil {
			_ = json.MarshalWrite(w, answer) // a worker that has left needs no answer
			return
		}
		refusal := j.refuse(req.Context(), err)
		w.WriteHeader(refusal.Status)
		_, _ = w.Write(refusal.JSON())
	}
}

// load finds the operation that a reference names.
func (j *job) load(ctx context.Context, token string) (err error) {
	var ok bool
	if j.reference, ok = j.signer.open(token); !ok || !slices.Contains(j.worker.Servers, j.Scope.Server) {
		return denial.InvalidReference.Hintf("this is not the %s header of a call that Waybill sent to one of this worker's servers, or the node has since been restored from a backup", lease.Header)
	}
	if j.op, ok, err = j.review.Operation(ctx, j.Scope, j.Operation); err != nil {
		return err
	} else if !ok || j.op.Retired {
		return denial.InvalidReference.Hintf("the ledger no longer holds this operation in full")
	}
	if id := j.Authority.ApprovalID; id != "" {
		if j.approval, err = j.review.Review(ctx, id); err != nil && !errors.Is(err, review.ErrNotFound) {
			return err
		}
	}
	r, caller := j.record, &j.op.Caller
	r.RunID, r.TaskID, r.Principal, r.Tenant = caller.RunID, caller.TaskID, caller.Principal, caller.Tenant
	r.Server, r.Tool, r.BindingVersion = j.Scope.Server, j.op.Tool, j.BindingVersion
	r.OperationIdentity = &receipts.OperationIdentity{OperationID: j.op.ID, IntendedEffectHash: j.op.EffectHash, DuplicateStatus: receipts.FirstExecution}
	r.ExecutionAuthority = &receipts.ExecutionAuthority{
		OperationID: j.op.ID, EffectHash: j.op.EffectHash, Principal: caller.Principal, Tenant: caller.Tenant,
		ApprovalID: j.approval.ID, ValidUntil: j.approval.ValidUntil, PolicyVersionChecked: j.policy.Version, CheckedAt: j.review.Now(),
	}
	if j.Chunk != "" {
		r.OperationIdentity.OperationID, r.OperationIdentity.ParentOperationID, r.ExecutionAuthority.OperationID = j.Chunk, j.op.ID, j.Chunk
	}
	return nil
}

func (j *job) part() review.Part {
	return review.Part{Scope: j.Scope, OperationID: j.Operation, Index: j.Part}
}

// permitted asks the policy in force what the proxy asked at dispatch.
func (j *job) permitted() error {
	caller, known := j.policy.ForRun(j.op.Caller)
	if !known {
		return denial.TenantChanged.Hintf("the policy no longer has this principal in this tenant")
	}
	match, refusal := j.policy.Decide(policy.Query{Caller: caller, Origin: j.Origin, Method: http.MethodPost, Target: j.Path, Now: j.review.Now()})
	switch {
	case refusal != nil:
		return refusal
	case j.policy.Version != j.PolicyVersion || match.Binding.Version != j.BindingVersion || match.Binding.Name() != j.Scope.Server:
		return denial.PolicyChanged.Hintf("the policy version or the binding has changed since the call was sent")
	}
	return nil
}

func (j *job) acquire(ctx context.Context, request lease.Job) (grant lease.Grant, err error) {
	if err := j.load(ctx, request.Reference); err != nil {
		return grant, err
	}
	if arguments, err := mcp.Canonical(request.Arguments); err != nil || receipts.Digest(arguments) != j.ArgumentsDigest {
		return grant, denial.OperationEffectChanged.Hintf("these are not the arguments that were authorised and sent")
	}
	if err := j.permitted(); err != nil {
		return grant, err
	}
	until, err := j.review.GrantExecution(ctx, j.part(), j.Authority, j.policy.Leases.Length)
	if err != nil {
		return grant, err
	}
	r := *j.record
	r.Decision, r.BoundaryResult = receipts.DispatchAllowed, receipts.BoundaryPass
	r.ExecutionAuthority = judge(new(*r.ExecutionAuthority), nil, false)
	if err := j.log.Append(&r); err != nil {
		j.logger.Error().Err(err).Msg("a lease could not be recorded, so it was taken back")
		_ = j.review.ReportExecution(ctx, j.part(), false) // if this fails too, the job is never committed
		return grant, errUnavailable()
	}
	return lease.Grant{
		OperationID: j.record.OperationIdentity.OperationID, Tenant: j.Scope.Tenant,
		ValidForMS: until.Sub(j.review.Now()).Milliseconds(), ReceiptID: string(j.record.ID),
	}, nil
}

func (j *job) report(ctx context.Context, request lease.Report) (none struct{}, err error) {
	if request.Committed == nil {
		return none, denial.MalformedRequest.Hintf(`a report needs "committed", as true or false`)
	}
	if err := j.load(ctx, request.Reference); err != nil {
		return none, err
	}
	if err := j.review.ReportExecution(ctx, j.part(), *request.Committed); err != nil {
		return none, err
	}
	r := j.record
	r.Kind, r.ExecutionAuthority.EffectCommitted, r.ExecutionAuthority.RetryAllowed = receipts.KindExecutionReport, request.Committed, !*request.Committed
	judge(r.ExecutionAuthority, nil, true)
	j.log.AppendLater(r)
	return none, nil
}

func errUnavailable() *denial.Error {
	return denial.StorageUnavailable.Hintf("Waybill cannot reach its store or its log, so it decided nothing; ask again")
}

// refuse records a final refusal. Whatever else went wrong can be tried again.
func (j *job) refuse(ctx context.Context, err error) *denial.Error {
	refusal := new(*denial.From(err))
	if refusal.Cause == denial.InternalError || refusal.Cause == denial.StoreUnavailable {
		j.logger.Error().Err(err).Msg("a worker's request could not be decided")
		return errUnavailable()
	}
	if refusal.Status != http.StatusForbidden {
		return refusal
	}
	r := j.record
	r.Decision, r.Reason, r.BoundaryResult, r.Outcome = refusal.Decision, refusal.Reason, receipts.BoundaryBlocked, receipts.Blocked
	if verdict := r.ExecutionAuthority; verdict != nil {
		if verdict.EffectCommitted = new(false); refusal.Cause == denial.OperationDuplicate {
			verdict.EffectCommitted, r.OperationIdentity.DuplicateStatus = nil, receipts.DuplicateInFlight
		}
		refusal.Fields = nil
		tell(refusal, *judge(verdict, refusal, false))
	}
	if r.ExecutionAuthority != nil && refusal.Cause != denial.InvalidReference && refusal.Cause != denial.OperationDuplicate {
		if err := j.review.RefuseExecution(ctx, j.part(), refusal.Reason); err != nil {
			j.logger.Warn().Err(err).Str("operation", j.op.ID).Msg("a worker's refusal is not in the ledger")
		}
		if j.op.WorkerRefusal == "" && (refusal.Cause == denial.ApprovalExpired || refusal.Cause == denial.ApprovalRevoked) {
			j.askAgain(ctx, refusal)
		}
	}
	refusal.ReceiptID = r.ID
	if err := j.log.Append(r); err != nil {
		return errUnavailable()
	}
	return refusal
}

// askAgain puts a job that lost its approval in the queue back before a
// reviewer. The operation is over, so the call must be made again as a new one.
// A chunk is left out: its batch as a whole is not what remains to be done.
func (j *job) askAgain(ctx context.Context, refusal *denial.Error) {
	if j.approval.Call == nil || j.approval.Call.Canonical == nil || j.Chunk != "" {
		return
	}
	question := *j.approval.Call
	question.Effect.ValidUntil, question.Why = time.Time{}, refusal.Reason
	question.OperationID, question.PreviousOperation = "", j.op.ID
	question.Earlier = append(question.Earlier, j.approval.ID)
	question.Attempts = append(j.op.Attempts, review.Attempt{
		Receipt: j.record.ID, Time: j.review.Now(), ApprovalID: j.approval.ID, State: review.NotSent, Reason: refusal.Reason,
	})
	if err := j.open(ctx, refusal, question); refusal.ReviewID == "" {
		j.logger.Warn().Err(err).Str("operation", j.op.ID).Msg("no fresh review was opened for a refused job")
	}
}
