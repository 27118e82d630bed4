package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

const (
	policiesFolder = "policies"
	exportFolder   = "export"
	reviewFile     = "review.db"
)

// nodeFiles are what a backup holds beside the log and the policies, in the order of their restore.
var nodeFiles = []string{stateFile, reviewFile, pinning.CAKeysFile, pinning.CAFile, exportFolder}

// Backup writes an archive of the state folder to w, while the node runs on.
func (n *Node) Backup(ctx context.Context, w io.Writer, logOnly bool) error {
	_, err := n.Log.Backup(w, func(attach receipts.Attach) error {
		err := n.attachAll(attach, policiesFolder)
		for _, name := range nodeFiles {
			switch {
			case err != nil || logOnly:
			case name == reviewFile:
				err = n.attachReviews(ctx, attach)
			default:
				err = n.attachAll(attach, name)
			}
		}
		return err
	})
	return err
}

// attachAll attaches a file or folder of the state folder, if it is there, but no temporary file.
func (n *Node) attachAll(attach receipts.Attach, name string) error {
	return fs.WalkDir(os.DirFS(n.Paths.State), name, func(name string, file fs.DirEntry, err error) error {
		if err == nil && !file.IsDir() && !strings.HasPrefix(file.Name(), ".") {
			err = attach(name, n.Paths.In(name))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// attachReviews goes by way of a file, so that a slow destination holds up no commit.
func (n *Node) attachReviews(ctx context.Context, attach receipts.Attach) error {
	if config, err := n.ReviewConfig(); err != nil || config.URL != "" {
		return err
	}
	reviews, err := n.Review(ctx)
	if err != nil {
		return err
	}
	embedded, ok := reviews.Store().(io.WriterTo)
	if !ok {
		return errors.New("this review store cannot be copied")
	}
	// The log makes backups take turns, so one name serves, and a crash leaves one file at most.
	file, err := os.OpenFile(n.Paths.In(".review.copy"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = embedded.WriteTo(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("copy the review store: %w", err)
	}
	return attach(reviewFile, file.Name())
}

// RestoreOptions say what Restore trusts, and how much it brings back.
type RestoreOptions struct {
	Verify receipts.VerifyOptions
	// LogOnly brings back only the log and past policies.
	LogOnly bool
	// Later, if set, is an export with records from after the backup.
	Later io.Reader
	Actor string
}

// Restored says what came back.
type Restored struct {
	Report receipts.Report
	// Policy is the copy of the policy that was in force, if more than the log came back.
	Policy string
	// Review is nil unless a review store came back.
	Review *review.Recovery
	// Later counts the records from after the backup.
	Later int
}

// Restore fills the state folder from an archive by Backup. It changes nothing
// until all of it has verified.
func Restore(ctx context.Context, p Paths, archive io.Reader, o RestoreOptions) (restored Restored, err error) {
	lock, err := p.lock(stateLock)
	if err == nil {
		defer lock.Close()
		restored.Report, err = receipts.Restore(ctx, p.Log(), archive, receipts.Options{}, o.Verify, func(log *receipts.Log, attached string) error {
			return restored.adopt(ctx, log, Paths{State: attached}, p, o)
		})
	}
	switch {
	case errors.Is(err, ErrBusy), errors.Is(err, fs.ErrExist), errors.Is(err, receipts.ErrLocked):
		err = problem.Hint(err, "name an empty folder with --state; to replace only the log, stop the server, move %s aside and add --log-only", p.Log())
	case errors.Is(err, receipts.ErrBadKey):
		err = problem.Usage(err)
	}
	return restored, err
}

func (r *Restored) adopt(ctx context.Context, log *receipts.Log, from, to Paths, o RestoreOptions) error {
	var names []string
	if !o.LogOnly {
		names = slices.DeleteFunc(slices.Clone(nodeFiles), func(name string) bool { return !from.has(name) })
	}
	if i := slices.IndexFunc(nodeFiles, to.has); i >= 0 && len(names) > 0 {
		return problem.Hint(fmt.Errorf("%s exists, and a restore replaces nothing", to.In(nodeFiles[i])),
			"name an empty folder with --state, or add --log-only if this node has lost only its log")
	}
	if slices.Contains(names, reviewFile) {
		if err := r.recoverReviews(ctx, log, from, o); err != nil {
			return err
		}
	} else if o.Later != nil {
		return problem.Usagef("this backup holds no review store for --later to bring up to date")
	}
	last, err := readApplied(from)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		r.Policy = to.KeptPolicy(last.Digest)
	}
	if err := os.MkdirAll(to.KeptPolicies(), 0o700); err != nil {
		return err
	}
	policies, err := fs.Glob(os.DirFS(from.State), policiesFolder+"/*")
	for _, name := range append(policies, names...) {
		if err == nil {
			err = os.Rename(from.In(name), to.In(name))
		}
	}
	return errors.Join(err, durable.SyncFolder(to.KeptPolicies()), durable.SyncFolder(to.State))
}

// recoverReviews readies the review store while it is still out of any server's reach.
func (r *Restored) recoverReviews(ctx context.Context, log *receipts.Log, from Paths, o RestoreOptions) error {
	later, err := r.readSequel(ctx, log, o)
	if err != nil {
		return err
	}
	reviews, err := review.New(ctx, review.Config{Path: from.Review(), Log: log, Node: log.Status().Node})
	if err != nil {
		return fmt.Errorf("open the backup's review store: %w", err)
	}
	recovery, err := reviews.Recover(ctx, o.Actor, later)
	r.Review = &recovery
	return errors.Join(err, reviews.Close())
}

func (p Paths) has(name string) bool {
	_, err := os.Lstat(p.In(name))
	return err == nil
}
