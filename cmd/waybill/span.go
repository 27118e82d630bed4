package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
)

// spanFlag defines --for, which takes days too. A value that it has already is the default.
func spanFlag(cmd *cobra.Command, span *time.Duration, usage string) {
	cmd.Flags().Func("for", usage, func(text string) error { return readSpan(span, text) })
}

// lifetimeFlag is spanFlag for a time that is kept in whole seconds, and in
// which zero stands for the default.
func lifetimeFlag(cmd *cobra.Command, span *time.Duration, usage string) {
	cmd.Flags().Func("for", usage, func(text string) error {
		if err := readSpan(span, text); err != nil || *span >= time.Second {
			return err
		}
		return errors.New("it takes a duration of 1s or more")
	})
}

func readSpan(span *time.Duration, text string) (err error) {
	if *span, err = parseSpan(text); err != nil {
		return errors.New("give a time such as 90s, 10m, 12h or 7d")
	}
	return nil
}
