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
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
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
	return &cobra.Command{
		Use:   "backup FILE",
		Short: `Copy the log to a new file, or "-" for standard output, while the server runs on`,
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			copyTo := func(w io.Writer) error {
				meter := newMeter("Copying")
				defer meter.end()
				return admin.BackUpLog.Each(cmd.Context(), a.client, admin.None{}, func(p admin.Piece) error {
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
			return show(a, written, func() { a.sayf("Wrote %s. It holds the records and past policies, and no private key.", path) })
		},
	}
}

func newReceiptsRestore(a *app) *cobra.Command {
	var o receipts.VerifyOptions
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Verify a backup and make it the log of a state folder that has none",
		Long: `Verify a backup and make it the log of a state folder that has none.

The log goes on under a new origin and a new verifier key. The old one may have
signed records that the backup lacks, and must never sign others in their place.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := openMetered("Copying", args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			o.Progress = func(records int64) { file.sayf("%s: %d records", "Verifying", records) }
			report, err := receipts.Restore(cmd.Context(), a.paths.Log(), a.paths.KeptPolicies(), file, receipts.Options{}, o)
			switch file.end(); {
			case errors.Is(err, fs.ErrExist), errors.Is(err, receipts.ErrLocked):
				return problem.Hint(err, "stop the server and move %s aside, or name an empty folder with --state", a.paths.Log())
			case errors.Is(err, receipts.ErrBadKey):
				return problem.Usage(err)
			case err != nil:
				return err
			}
			a.notef("Restored. The log has a new verifier key: hand out what `waybill receipts key` prints.")
			return showReport(a, report)
		},
	}
	trustFlags(cmd, &o)
	return cmd
}
