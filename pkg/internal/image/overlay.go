package image

import (
	"io"
	"os"
	"sort"
)

// patched reads a file as it will be once patch lies in its area.
type patched struct {
	file *os.File
	// data are the runs that are no holes. Reading a hole would fill the page cache with zeros.
	data, area []extent
	patch      []byte
}

// newPatched moves the file's offset. The reader that it returns does not.
func newPatched(file *os.File, area []extent, patch []byte) (io.Reader, error) {
	size, err := file.Seek(0, io.SeekEnd)
	p := patched{file: file, area: area, patch: patch}
	for offset := int64(0); offset < size; offset = p.data[len(p.data)-1].end() {
		p.data = append(p.data, nextData(file, offset, size))
	}
	return io.NewSectionReader(p, 0, size), err
}

func (p patched) ReadAt(buffer []byte, offset int64) (int, error) {
	clear(buffer)
	wanted := extent{offset, int64(len(buffer))}
	for _, run := range p.data[sort.Search(len(p.data), func(i int) bool { return p.data[i].end() > offset }):] {
		if run.offset >= wanted.end() {
			break
		}
		from, to := run.overlap(wanted)
		if _, err := p.file.ReadAt(buffer[from-offset:to-offset], from); err == io.EOF {
			return 0, errCutShort
		} else if err != nil {
			return 0, err
		}
	}
	patch := p.patch
	for _, part := range p.area {
		if from, to := part.overlap(wanted); from < to {
			copy(buffer[from-offset:to-offset], patch[from-part.offset:])
		}
		patch = patch[part.length:]
	}
	return len(buffer), nil
}

func (e extent) end() int64 { return e.offset + e.length }

func (e extent) overlap(other extent) (from, to int64) {
	return max(e.offset, other.offset), min(e.end(), other.end())
}
