package embedarea

import "io"

// patched reads a file as it will be once patch lies in its area.
type patched struct {
	file  io.ReaderAt
	area  []extent
	patch []byte
}

func (p patched) ReadAt(data []byte, offset int64) (int, error) {
	n, err := p.file.ReadAt(data, offset)
	patch := p.patch
	for _, part := range p.area {
		if from, to := max(part.offset, offset), min(part.offset+part.length, offset+int64(n)); from < to {
			copy(data[from-offset:to-offset], patch[from-part.offset:])
		}
		patch = patch[part.length:]
	}
	return n, err
}
