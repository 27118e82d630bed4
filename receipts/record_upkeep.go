package receipts

import "time"

// The kinds of record that the log writes or completes itself.
const (
	// KindRunEnd ends a run. The log sets its Count to the number of receipts
	// that the run has on this node, those of requests still open included.
	KindRunEnd Kind = "run_end"
	// KindKeyRotation and KindRestore carry a Handover.
	KindKeyRotation Kind = "key_rotation"
	KindRestore     Kind = "log_restored"
	// KindRetention carries a Removal.
	KindRetention Kind = "retention"
	// KindLost has the Count of records dropped while the disk was failing.
	KindLost Kind = "records_lost"
)

// ReasonInterrupted is on the receipt of a request that was open when Waybill died.
const ReasonInterrupted Reason = "interrupted"

// A Handover says that another key signs the log from some size on.
type Handover struct {
	PreviousKey string `json:"previous_key"`
	Key         string `json:"key"`
	// Size is the last size that the previous key signed.
	Size int64 `json:"size"`
}

// A Removal says that retention took the records with From <= index < Before.
type Removal struct {
	From   int64 `json:"from"`
	Before int64 `json:"before"`
	// Newest is the time of the newest of them.
	Newest time.Time `json:"newest"`
}
