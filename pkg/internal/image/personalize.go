package image

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/atomicfile"
)

// Fits says whether an image of this format, once built, could embed the config.
func Fits(format string, ignition []byte) error {
	if IsFolder(format) {
		return nil
	}
	archive, err := configarea.Pack(ignition)
	if err != nil {
		return err
	}
	return checkRoom(format, archive, Room(format))
}

// Room returns how many bytes of a compressed config an image of this format can embed.
func Room(format string) int {
	if format == ISO {
		return isoAreaSize
	}
	return configarea.SlotCapacity
}

func checkRoom(format string, archive []byte, capacity int) error {
	if len(archive) <= capacity {
		return nil
	}
	remedy := "have Ignition fetch large files from a URL, or put them in the blueprint"
	if format == ISO && len(archive) <= configarea.SlotCapacity {
		remedy += ", or use a disk format"
	}
	return fmt.Errorf("the Ignition config takes %d bytes compressed, and the %s image has room for %d: %s",
		len(archive), format, capacity, remedy)
}

// Personalize writes dst as a copy of src that embeds this config in place of any other.
// On failure dst is as it was. The two may be the same file.
func Personalize(ctx context.Context, src, dst string, ignition []byte, mode fs.FileMode) error {
	return PersonalizeAndRead(ctx, src, dst, ignition, mode, func(context.Context, io.Reader) error { return nil })
}

// PersonalizeAndRead is Personalize that lets read see the content of dst, where it can while
// the copy is still under way.
func PersonalizeAndRead(ctx context.Context, src, dst string, ignition []byte, mode fs.FileMode, read func(context.Context, io.Reader) error) error {
	source, m, err := open(src)
	if err != nil {
		return err
	}
	defer source.Close()
	patch, err := m.patchFor(ignition)
	if err == nil && m.encode != nil {
		patch, err = m.encode(patch)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", src, err)
	}

	return atomicfile.Fill(atomicfile.Follow(dst), mode, func(out *os.File) error {
		group, groupCtx := errgroup.WithContext(ctx)
		if m.seal == nil {
			content, err := newPatched(source, m.area, patch)
			if err != nil {
				return err
			}
			group.Go(func() error { return read(groupCtx, content) })
		}
		group.Go(func() error {
			if err := copyFile(groupCtx, out, source); err != nil {
				return fmt.Errorf("cannot copy %s to %s: %w", src, dst, err)
			}
			if err := m.writeArea(out, patch); err != nil {
				return err
			}
			if m.seal != nil {
				return read(groupCtx, io.NewSectionReader(out, 0, math.MaxInt64))
			}
			return out.Sync()
		})
		return cmp.Or(group.Wait(), ctx.Err())
	})
}

// Patch returns the bytes that give an ISO or a raw disk this config, and where they go.
func Patch(image string, ignition []byte) (offset int64, data []byte, err error) {
	file, m, err := open(image)
	if err != nil {
		return 0, nil, err
	}
	defer file.Close()
	if m.info.Format != ISO && m.info.Format != Raw {
		return 0, nil, fmt.Errorf("the config of a %s image is not in one piece", m.info.Format)
	}
	data, err = m.patchFor(ignition)
	return m.area[0].offset, data, err
}

func (m medium) writeArea(file *os.File, patch []byte) error {
	for _, part := range m.area {
		if _, err := file.WriteAt(patch[:part.length], part.offset); err != nil {
			return err
		}
		patch = patch[part.length:]
	}
	if m.seal != nil {
		return m.seal(file)
	}
	return nil
}

// patchFor returns new content for the whole area, so that nothing of an old config stays.
func (m medium) patchFor(ignition []byte) ([]byte, error) {
	if m.unpatchable != nil {
		return nil, m.unpatchable
	}
	archive, err := configarea.Repack(m.archive, ignition)
	if err != nil {
		return nil, err
	}
	if m.info.Format == ISO {
		area := make([]byte, m.area[0].length)
		copy(area, archive)
		return area, checkRoom(ISO, archive, len(area))
	}
	if err := checkRoom(m.info.Format, archive, configarea.SlotCapacity); err != nil {
		return nil, err
	}
	return configarea.NewSlot(archive)
}
