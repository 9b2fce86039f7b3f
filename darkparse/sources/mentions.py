from darkparse.files.paths import places as places
from darkparse.sources.lists import IMAGE_FOLDERS as IMAGE_FOLDERS
from darkparse.sources.lists import FolderContents as FolderContents
from darkparse.sources.lists import above as above
from darkparse.sources.lists import resolve as resolve
