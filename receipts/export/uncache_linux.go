package export

import (
	"os"

	"golang.org/x/sys/unix"
)

// uncache gives back the page cache of a file that has been synced.
func uncache(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) }
