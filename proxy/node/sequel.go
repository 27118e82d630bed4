package node

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// readSequel gathers what the review store of a backup may not know, once its log has been restored.
func (r *Restored) readSequel(ctx context.Context, log *receipts.Log, o RestoreOptions) (*review.Sequel, error) {
	later, status := new(review.Sequel), log.Status()
	// The log has just closed the intents that the backup holds open, whose claims may have come after it.
	for record, err := range log.Records(ctx, receipts.Query{From: status.OriginFirst, Kind: receipts.KindReceipt}) {
		if err != nil {
			return nil, err
		}
		later.Add(record)
	}
	if o.Later == nil {
		return later, nil
	}
	inBackup, err := backedUp(ctx, log)
	if err != nil {
		return nil, err
	}
	seen := map[receipts.ID]bool{}
	_, err = receipts.VerifyExport(ctx, o.Later, receipts.VerifyOptions{
		Keys: slices.Concat(log.Keys(), o.Verify.Keys), Progress: o.Verify.Progress,
		Each: func(e receipts.Entry) error {
			if inBackup(e) {
				return nil
			}
			record, err := e.Record()
			if err == nil && record.Node == status.Node {
				seen[record.ID] = true
				later.Add(record)
			}
			return err
		},
	})
	if r.Later = len(seen); err != nil {
		return nil, fmt.Errorf("the file for --later: %w", err)
	}
	return later, nil
}

// backedUp returns the test of whether a restored log holds an entry. From its first
// restore on, the index does not say: the origin before went on with other records.
func backedUp(ctx context.Context, log *receipts.Log) (func(receipts.Entry) bool, error) {
	fork := log.Status().OriginFirst
	for restore, err := range log.Records(ctx, receipts.Query{Kind: receipts.KindRestore}) {
		if err != nil {
			return nil, err
		}
		fork = min(fork, restore.Handover.Size)
	}
	seed, held := maphash.MakeSeed(), map[uint64]bool{}
	for e, err := range log.Query(ctx, receipts.Query{From: fork, Intents: true}) {
		if err != nil {
			return nil, err
		}
		held[maphash.Bytes(seed, e.JSON)] = true
	}
	return func(e receipts.Entry) bool { return e.Index < fork || held[maphash.Bytes(seed, e.JSON)] }, nil
}
