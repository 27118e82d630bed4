package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/fleet"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("fleet", "See the nodes that share a PostgreSQL store",
			newFleetList(a), newFleetKeys(a), newFleetExport(a), newFleetAcknowledge(a), newFleetMove(a))
	})
	registerService(fleet.Publish)
}

func nodeTrouble(n review.Node) string {
	var trouble []string
	if n.CutFrom != nil {
		trouble = append(trouble, fmt.Sprintf("log cut (it had signed %d records)", n.CutFrom.Size))
	}
	if n.PolicyDiffers {
		trouble = append(trouble, "policy differs")
	}
	if n.Cloned {
		trouble = append(trouble, "state folder in use twice")
	}
	return strings.Join(trouble, "; ")
}

func newFleetList(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the nodes, their policies and their logs; fail if a log was cut",
		RunE: func(cmd *cobra.Command, _ []string) error {
			t := newTable(a, []string{"NODE", "PRESENCE", "SEEN", "POLICY", "DIGEST", "RECORDS", "TROUBLE"}, func(n review.Node) []string {
				records := ""
				if n.Checkpoint != nil {
					records = fmt.Sprint(n.Checkpoint.Size)
				}
				digest := fmt.Sprintf("%.12s", receipts.DigestHex(n.PolicyDigest))
				return []string{n.Name, string(n.Presence), stamp(n.Seen), n.PolicyVersion, digest, records, nodeTrouble(n)}
			})
			t.empty = "No node has served from this store yet."
			cut := false
			if err := t.end(admin.ListNodes.Each(cmd.Context(), a.client, admin.None{}, func(n review.Node) error {
				cut = cut || n.CutFrom != nil
				return t.add(n)
			})); err != nil || !cut {
				return err
			}
			return problem.Hint(errors.New("a node's log no longer holds a checkpoint that it published"),
				"--json gives that checkpoint as cut_from; once you know why, run `waybill fleet acknowledge NODE --reason TEXT`")
		},
	}
}

func newFleetKeys(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "keys",
		Short: "Print every node's verifier keys, as --key takes them",
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := admin.FleetKeys.Call(cmd.Context(), a.client, admin.None{})
			if err != nil {
				return err
			}
			return show(a, struct {
				Keys []string `json:"keys"`
			}{keys}, func() { a.sayf("%s", block(strings.Join(keys, "\n"))) })
		},
	}
}

func newFleetExport(a *app) *cobra.Command {
	var q admin.FleetQuery
	cmd := &cobra.Command{
		Use:   "export --run ID | --id ID | --last N",
		Short: "Export this node's records with those that the others shared",
		Long:  "Export this node's records with those that the others shared.\nEach line is one record that verifies alone, under the keys from `waybill fleet keys`.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if q.Limit < 0 || q == (admin.FleetQuery{}) {
				return problem.Usagef("choose records with --run, --id or --last")
			}
			return admin.FleetRecords.Each(cmd.Context(), a.client, q, func(p receipts.Proven) error {
				_, err := a.out.Write(p.AppendLine(nil))
				return err
			})
		},
	}
	cmd.Flags().StringVar(&q.Run, "run", "", "the records of the run with this `ID`")
	cmd.Flags().StringVar((*string)(&q.ID), "id", "", "the record with this `ID`")
	cmd.Flags().IntVar(&q.Limit, "last", 0, "only the newest `N`")
	return cmd
}

func newFleetAcknowledge(a *app) *cobra.Command {
	var ack admin.Acknowledgement
	cmd := &cobra.Command{
		Use:   "acknowledge NODE",
		Short: "Record that a node's cut log was looked into, and stop reporting it",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ack.Node = args[0]
			if _, err := admin.AcknowledgeCut.Call(cmd.Context(), a.client, ack); err != nil {
				return err
			}
			return show(a, ack, func() { a.sayf("The cut in the log of %s is acknowledged, and on record here.", ack.Node) })
		},
	}
	reasonFlag(cmd, &ack.Reason)
	return cmd
}

func newFleetMove(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "move",
		Short: "Move the embedded store into the database that review.store names",
		Long: `Move the embedded store into the database that review.store names.
Stop the server and set review.store first. Everything moves in one transaction,
and the embedded store is marked so that it cannot be used again.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			moved, err := admin.MoveStore.Call(cmd.Context(), a.client, admin.None{})
			if err != nil {
				return err
			}
			return show(a, moved, func() {
				if len(moved) == 0 {
					a.sayf("The store is in PostgreSQL; there was nothing more to move.")
					return
				}
				a.sayf("Moved into PostgreSQL. Manifests: %d, reviews: %d, operations: %d, open runs: %d.",
					moved["manifests"], moved["reviews"], moved["operations"]+moved["retired"], moved["runs"])
			})
		},
	}
}
