package source

import (
	"io/fs"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
)

func readProfile(volume fs.FS, name string) (*state.Profile, error) {
	data, err := detect.ReadFile(volume, name)
	if err != nil {
		return nil, err
	}
	node, err := joinfile.ParseProfile(data)
	return (*state.Profile)(node), err
}
