package rootfs

import (
	"io/fs"
	"os"
	"path"
)

// ReadDir returns the entries of the directory name, in the order of their names.
func (r Root) ReadDir(name string) ([]fs.DirEntry, error) {
	dir, err := r.Path(name)
	if err != nil {
		return nil, err
	}
	return os.ReadDir(dir)
}

// Glob returns the names that match patterns, other than those of directories. Only the
// last element of a pattern may hold wildcards. A directory that cannot be read has no match.
func (r Root) Glob(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		dir := path.Dir(pattern)
		entries, _ := r.ReadDir(dir)
		for _, entry := range entries {
			if matches, _ := path.Match(path.Base(pattern), entry.Name()); matches && !entry.IsDir() {
				names = append(names, path.Join(dir, entry.Name()))
			}
		}
	}
	return names
}

// LinkTarget returns the target of the symlink at name, or "" if there is no such symlink.
func (r Root) LinkTarget(name string) string {
	entry, err := r.Entry(name)
	if err != nil {
		return ""
	}
	target, _ := os.Readlink(entry)
	return target
}
