package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/packet"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

// trustFlags adds the flags that say what a verification trusts.
func trustFlags(cmd *cobra.Command, o *receipts.VerifyOptions) {
	cmd.Flags().Func("key", "trust this verifier `KEY`, or those in a file; may be repeated (default: this log's own)", func(key string) (err error) {
		if _, missing := os.Stat(key); missing == nil {
			key, err = readSmallText(key)
		}
		o.Keys = append(o.Keys, key)
		return err
	})
	cmd.Flags().Func("checkpoint", "require all the records of the checkpoint in this `FILE`", func(path string) (err error) {
		if o.Checkpoint, err = readSmallText(path); err == nil && strings.TrimSpace(o.Checkpoint) == "" {
			return errors.New("the file is empty")
		}
		return err
	})
}

// readSmallText reads a file of keys or a checkpoint, however it was saved.
func readSmallText(path string) (string, error) {
	const limit = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if len(content) > limit {
		return "", errors.New("the file is larger than 1 MiB")
	} else if err != nil {
		return "", err
	}
	content, err = policy.Text(content)
	return string(content), err
}

func newReceiptsVerify(a *app) *cobra.Command {
	o := receipts.VerifyOptions{Bundle: packet.Check}
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Verify the log, or an export with nothing but the key",
		Long: `Verify the log, or an export with nothing but the key.

FILE is from "waybill receipts export", a SIEM's JSON export or a review packet;
"-" is standard input. Signatures prove that each record is unchanged. To prove
that none is missing, give a checkpoint that was kept elsewhere, or name a run
that has ended.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var report receipts.Report
			if len(args) == 0 {
				report, err = verifyLog(cmd.Context(), a, o)
			} else {
				report, err = verifyFile(cmd.Context(), a, args[0], o)
			}
			if err != nil {
				return errors.Join(err, show(a, verdict{Error: err.Error()}, func() {}))
			}
			return showReport(a, report)
		},
	}
	trustFlags(cmd, &o)
	cmd.Flags().Func("run", "require all the receipts of the run with this `ID`, and its end", nonEmpty(&o.Run))
	return cmd
}

// A verdict is what verify prints with --json.
type verdict struct {
	Verified bool `json:"verified"`
	*receipts.Report
	Error string `json:"error,omitzero"`
}

func showReport(a *app, r receipts.Report) error {
	return show(a, verdict{Verified: true, Report: &r}, func() {
		a.sayf("Records verified: %d. %s%s.", r.Records, strings.ToUpper(r.Completeness[:1]), r.Completeness[1:])
		if !r.Complete {
			a.sayf("To check that nothing is missing, add --checkpoint FILE, or --run ID for one run.")
		}
		if r.Duplicates > 0 {
			a.sayf("Repeats, counted once: %d.", r.Duplicates)
		}
		if r.Skipped > 0 {
			a.sayf("Entries that carry nothing signed, and were not checked: %d.", r.Skipped)
		}
	})
}

func verifyLog(ctx context.Context, a *app, o receipts.VerifyOptions) (report receipts.Report, err error) {
	// Any other command would start an empty log here, which verifies.
	if _, err := os.Stat(a.paths.Log()); errors.Is(err, fs.ErrNotExist) {
		return report, problem.Hint(fmt.Errorf("%w: %s holds no log", receipts.ErrNotVerified, a.paths.State), `check --state, or name an export; "-" is standard input`)
	}
	if !a.json {
		a.notef("Verifying the log in %s.", a.paths.State)
	}
	meter := newMeter("Verifying")
	defer meter.end()
	err = admin.VerifyLog.Each(ctx, a.client, o, func(step admin.VerifyStep) error {
		if step.Report != nil {
			report = *step.Report
		} else {
			meter.show(step.Progress)
		}
		return nil
	})
	return report, err
}

func verifyFile(ctx context.Context, a *app, path string, o receipts.VerifyOptions) (report receipts.Report, err error) {
	file, err := openMetered("Verifying", path)
	if err != nil {
		return report, err
	}
	defer file.Close()
	if len(o.Keys) == 0 {
		if _, err := os.Stat(a.paths.Log()); err != nil {
			return report, problem.Hint(problem.Usagef("there is no key to verify with: %s holds no log", a.paths.State),
				"give --key, as `waybill receipts key` prints it on the node that signed")
		}
		log, err := admin.DescribeLog.Call(ctx, a.client, admin.None{})
		if err != nil {
			return report, err
		}
		o.Keys = log.Keys
	}
	if report, err = receipts.VerifyExport(ctx, file, o); errors.Is(err, receipts.ErrBadKey) {
		return report, problem.Usage(err)
	} else if err != nil {
		return report, fmt.Errorf("%s: %w", file.file.Name(), err)
	}
	return report, nil
}
