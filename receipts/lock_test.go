package receipts

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestALockEndsEvenIfItsDescriptorWasCopied(t *testing.T) {
	dir := t.TempDir()
	file := must(os.Open(dir))
	held := must(TryLock(file))
	defer syscall.Close(must(syscall.Dup(int(file.Fd()))))
	if _, err := TryLock(must(os.Open(dir))); !errors.Is(err, ErrLocked) {
		t.Errorf("a second lock: got %v", err)
	}
	check(t, held.Close())
	again, err := TryLock(must(os.Open(dir)))
	check(t, err)
	check(t, again.Close())
}
