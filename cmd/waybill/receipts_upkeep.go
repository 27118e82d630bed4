package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// describing is a command that prints a part of the log's status.
func describing(a *app, use, short string, part func(admin.LogStatus) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, _ []string) error {
		log, err := admin.DescribeLog.Call(cmd.Context(), a.client, admin.None{})
		if err != nil {
			return err
		}
		return part(log)
	}}
}

func showKeys(a *app, keys []string) (err error) {
	for _, key := range keys {
		line := struct {
			Key string `json:"key"`
		}{key}
		err = errors.Join(err, show(a, line, func() { a.sayf("%s", key) }))
	}
	return err
}

func newReceiptsKey(a *app) *cobra.Command {
	return describing(a, "key", "Print the verifier key; after a rotation, all of them", func(log admin.LogStatus) error {
		return showKeys(a, log.Keys)
	})
}

func newReceiptsCheckpoint(a *app) *cobra.Command {
	return describing(a, "checkpoint", "Print the newest signed checkpoint, to keep elsewhere", func(log admin.LogStatus) error {
		return show(a, log.Checkpoint, func() { fmt.Fprint(a.out, log.Checkpoint.Note) })
	})
}

func newReceiptsStatus(a *app) *cobra.Command {
	return describing(a, "status", "Print the log's size, and whether it can be written", func(log admin.LogStatus) error {
		err := show(a, log, func() {
			a.sayf("Origin:   %s", log.Origin)
			a.sayf("Records:  %d kept, %d removed by retention", log.Size-log.First, log.First)
			a.sayf("Segments: %d, taking %.1f MiB", log.Segments, float64(log.Bytes)/(1<<20))
		})
		if log.Problem != "" {
			return errors.New(log.Problem)
		}
		return err
	})
}

func newReceiptsRotateKey(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "rotate-key",
		Short: "Retire the signing key for a new one, and print all the verifier keys",
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := admin.RotateSigningKey.Call(cmd.Context(), a.client, admin.None{})
			if err != nil {
				return err
			}
			a.notef("The last key below signs from now on. Whoever verifies the log needs all of them.")
			return showKeys(a, keys)
		},
	}
}

func newReceiptsBackup(a *app) *cobra.Command {
	var req admin.BackupRequest
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: `Copy the node to a new file, or "-" for standard output, while the server runs on`,
		Long: `Copy the node to a new file, or "-" for standard output, while the server runs on.

The file holds the log, past policies, the CA with its private key, the sinks'
cursors and the embedded review store. Keep it as secret as the state folder.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// Opening a mistyped folder would create it, and the backup would be of nothing.
			if _, err := os.Stat(a.paths.Log()); errors.Is(err, fs.ErrNotExist) {
				return problem.Hint(fmt.Errorf("%s holds no log to back up", a.paths.State), "name the server's state folder with --state")
			}
			copyTo := func(w io.Writer) error {
				meter := newMeter("Copying")
				defer meter.end()
				return admin.BackUp.Each(cmd.Context(), a.client, req, func(p admin.Piece) error {
					meter.show(p.Progress)
					_, err := w.Write(p.Data)
					return err
				})
			}
			path := args[0]
			if path == "-" && a.terminal {
				return problem.Usagef("a backup is binary: name a file, or redirect the output")
			} else if path == "-" {
				return copyTo(a.out)
			}
			if _, err := os.Lstat(path); err == nil {
				return fmt.Errorf("%s exists, and a backup replaces nothing", path)
			}
			file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
			if err != nil {
				return err
			}
			defer func() { _ = file.Cleanup() }() // Only a temporary file is at stake.
			if err := copyTo(file); err != nil {
				return err
			}
			if err := file.CloseAtomicallyReplace(); err != nil {
				return err
			}
			written := struct {
				Backup string `json:"backup"`
			}{path}
			holds := "It holds the CA's private key, so keep it as secret as the state folder."
			if req.LogOnly {
				holds = "It holds the records and past policies, and no private key."
			}
			return show(a, written, func() { a.sayf("Wrote %s. %s", path, holds) })
		},
	}
	cmd.Flags().BoolVar(&req.LogOnly, "log-only", false, "copy only the log and past policies, and so no private key")
	return cmd
}

func newReceiptsRestore(a *app) *cobra.Command {
	var o node.RestoreOptions
	var later string
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Verify a backup and bring its node back in an empty state folder",
		Long: `Verify a backup and bring its node back in an empty state folder.

The log goes on under a new origin and a new verifier key. The old one may have
signed records that the backup lacks, and must never sign others in their place.

The node comes back halted, with its call approvals revoked. Give --later a SIEM's
export, so that it also learns what ran and what was revoked after the backup.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := openMetered("Copying", args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			if later != "" {
				export, err := os.Open(later)
				if err != nil {
					return err
				}
				defer export.Close()
				o.Later = export
			}
			o.Actor = admin.Self()
			o.Verify.Progress = func(records int64) { file.sayf("%s: %d records", "Verifying", records) }
			restored, err := node.Restore(cmd.Context(), a.paths, file, o)
			if file.end(); err != nil {
				return err
			}
			a.notef("Restored. The log has a new verifier key: hand out what `waybill receipts key` prints.")
			noteRestored(a, restored, o)
			return showReport(a, restored.Report)
		},
	}
	trustFlags(cmd, &o.Verify)
	cmd.Flags().Func("later", "learn what happened after the backup from this `FILE`, an export by a SIEM or by Waybill", nonEmpty(&later))
	cmd.Flags().BoolVar(&o.LogOnly, "log-only", false, "restore only the log and past policies, into a folder that has lost nothing else")
	cmd.MarkFlagsMutuallyExclusive("later", "log-only")
	return cmd
}

func noteRestored(a *app, restored node.Restored, o node.RestoreOptions) {
	if restored.Policy != "" {
		a.notef("The policy that was in force is %s.", restored.Policy)
	} else if !o.LogOnly {
		a.notef("This backup holds the log alone: no CA, manifests or ledger came back.")
	}
	r := restored.Review
	if r == nil {
		return
	}
	a.notef("Call approvals revoked: %d. Operations now unknown: %d; see `waybill operations list --status unknown`.", r.Approvals, r.Unknown)
	if o.Later != nil {
		a.notef("Records from after the backup: %d. Operations that they show to have run: %d. Manifests that they withdraw: %d.", restored.Later, r.Completed, r.Manifests)
	} else {
		a.notef("The ledger lacks what ran after the backup, so a retry would run it again, and a manifest revoked since then is back. " +
			"To mend both, restore to an empty folder with --later and a SIEM's export.")
	}
	a.notef("The node is halted. Check `waybill manifests list`, and then run `waybill resume`.")
}
