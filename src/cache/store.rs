//! The cache on disk: a folder for each key, and in it a file for each kernel.
//!
//! A file gets its name only when it is whole, and begins with a checksum of its key, id and contents.
//! So processes need no locks, and any file may be lost or damaged at any time.

use std::{
    cmp::Reverse,
    fs::{self, File, Metadata},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use cubecl_common::hash::{StableHash, StableHasher};
use parking_lot::Mutex;

/// Sizes in bytes.
#[derive(Clone, Copy)]
struct Bounds {
    all_keys: u64,
    one_key: u64,
    /// What a process writes before it measures the cache again.
    unmeasured: u64,
}

const BOUNDS: Bounds = Bounds {
    all_keys: 1 << 30,
    one_key: 256 << 20,
    unmeasured: 16 << 20,
};

/// A file or a folder takes whole blocks.
const BLOCK: u64 = 4096;

/// The kernels of one key.
pub(crate) struct Store {
    key: StableHash,
    folder: PathBuf,
    bounds: Bounds,
    /// The bytes that may be written before the next trim.
    allowance: Mutex<u64>,
}

impl Store {
    /// The key counts as just used.
    pub(super) fn new(root: &Path, key: StableHash) -> Self {
        let folder = root.join("kernels").join(name_of(key));
        if folder.is_dir() {
            _ = File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        }
        Self {
            key,
            folder,
            bounds: BOUNDS,
            allowance: Mutex::new(0),
        }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The entry of this `id`, if it is there and intact.
    pub fn load(&self, id: StableHash) -> Option<Vec<u8>> {
        let bytes = fs::read(self.folder.join(name_of(id))).ok()?;
        let (checksum, entry) = bytes.split_first_chunk()?;
        (*checksum == self.checksum(id, entry)).then(|| entry.to_vec())
    }

    pub fn save(&self, id: StableHash, entry: &[u8]) -> io::Result<()> {
        let written = self.write(id, entry);
        let size = (entry.len() as u64).next_multiple_of(BLOCK);
        let mut allowance = self.allowance.lock();
        *allowance = allowance.checked_sub(size).unwrap_or_else(|| {
            self.trim();
            self.bounds.unmeasured
        });
        written
    }

    fn write(&self, id: StableHash, entry: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // The umask decides who may read it, as for any other file.
        let mut file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(&self.folder)?;
        file.write_all(&self.checksum(id, entry))?;
        file.write_all(entry)?;
        file.persist(self.folder.join(name_of(id)))?;
        Ok(())
    }

    fn checksum(&self, id: StableHash, entry: &[u8]) -> [u8; 16] {
        StableHasher::hash_one(&(self.key, id, entry)).to_le_bytes()
    }

    /// Removes this key's oldest kernels, and the keys that were used longest ago.
    fn trim(&self) {
        let (kept, surplus) = newest_within(self.bounds.one_key, files(&self.folder));
        for file in surplus {
            _ = fs::remove_file(file.path);
        }
        let room = self.bounds.all_keys.saturating_sub(folder_size(&kept));
        let others = children(&self.folder.with_file_name(""))
            .filter(|(path, about)| about.is_dir() && is_key(path) && *path != self.folder)
            .map(|(path, about)| Item::new(folder_size(&files(&path)), path, &about));
        for folder in newest_within(room, others.collect()).1 {
            _ = fs::remove_dir_all(folder.path);
        }
    }
}

fn name_of(hash: StableHash) -> String {
    format!("{hash:032x}")
}

/// Whether a store made this folder. The user may keep other things near it.
fn is_key(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    StableHash::from_str_radix(&name, 16).is_ok_and(|key| name_of(key) == name)
}

/// A file, or a folder with its files.
struct Item {
    path: PathBuf,
    size: u64,
    time: Option<SystemTime>,
}

impl Item {
    fn new(size: u64, path: PathBuf, about: &Metadata) -> Self {
        let time = about.modified().ok();
        Self { path, size, time }
    }
}

/// What `folder` holds. Links are not followed.
fn children(folder: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let entries = entries.map_while(Result::ok);
    entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
}

fn files(folder: &Path) -> Vec<Item> {
    children(folder)
        .filter(|(_, about)| about.is_file())
        .map(|(path, about)| Item::new(about.len().next_multiple_of(BLOCK), path, &about))
        .collect()
}

fn folder_size(files: &[Item]) -> u64 {
    let sizes = files.iter().map(|file| file.size);
    sizes.fold(BLOCK, u64::saturating_add)
}

/// The items that fit in `room`, taken from the newest on, and the others.
fn newest_within(mut room: u64, mut items: Vec<Item>) -> (Vec<Item>, Vec<Item>) {
    items.sort_by_key(|item| Reverse(item.time));
    items.into_iter().partition(|item| {
        let left = room.checked_sub(item.size);
        room = left.unwrap_or(room);
        left.is_some()
    })
}

#[cfg(test)]
mod tests {
    use std::{thread, time::Duration};

    use tempfile::tempdir;

    use super::*;

    fn entry(id: u8) -> Vec<u8> {
        vec![id; 100]
    }

    fn save(store: &Store, id: u8) -> PathBuf {
        store.save(id.into(), &entry(id)).unwrap();
        store.folder.join(name_of(id.into()))
    }

    /// The ids of the entries that load, each of which must be whole.
    fn loaded(store: &Store) -> Vec<u8> {
        let loads = |&id: &u8| {
            let found = store.load(id.into());
            found.inspect(|it| assert_eq!(*it, entry(id))).is_some()
        };
        (0..32).filter(loads).collect()
    }

    fn date(path: &Path, day: u64) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(day * 86_400);
        File::open(path).unwrap().set_modified(time).unwrap();
    }

    /// A store with room for two kernels in a key, and for three keys of one kernel.
    fn small(root: &Path, key: StableHash) -> Store {
        let bounds = Bounds {
            all_keys: 6 * BLOCK,
            one_key: 2 * BLOCK,
            unmeasured: 0,
        };
        Store {
            bounds,
            ..Store::new(root, key)
        }
    }

    #[test]
    fn a_kernel_loads_only_under_its_key_and_id() {
        let root = tempdir().unwrap();
        let [first, second] = [1, 2].map(|key| Store::new(root.path(), key));
        let file = save(&first, 1);
        fs::copy(&file, save(&second, 2).with_file_name(name_of(1))).unwrap();
        fs::copy(&file, file.with_file_name(name_of(3))).unwrap();
        assert_eq!(loaded(&Store::new(root.path(), 1)), [1]);
        assert_eq!(loaded(&second), [2]);
    }

    #[test]
    fn any_damage_loses_that_kernel_until_it_is_saved_again() {
        let root = tempdir().unwrap();
        let store = Store::new(root.path(), 1);
        let (file, _) = (save(&store, 1), save(&store, 2));
        fs::create_dir(store.folder.join(name_of(3))).unwrap();
        let bytes = fs::read(&file).unwrap();
        for place in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[place] ^= 1;
            for damaged in [&flipped, &bytes[..place]] {
                fs::write(&file, damaged).unwrap();
                assert_eq!(loaded(&store), [2]);
            }
        }
        save(&store, 1);
        assert_eq!(loaded(&store), [1, 2]);
    }

    #[test]
    fn a_store_that_cannot_be_written_recovers_once_it_can() {
        let parent = tempdir().unwrap();
        let root = parent.path().join("cache");
        fs::write(&root, "a file in the way").unwrap();
        let store = Store::new(&root, 1);
        assert!(store.save(1, &entry(1)).is_err() && loaded(&store).is_empty());
        fs::remove_file(&root).unwrap();
        save(&store, 2);
        assert_eq!(loaded(&store), [2]);
    }

    #[test]
    fn writers_and_readers_share_a_key() {
        let root = tempdir().unwrap();
        let work = || {
            let store = Store::new(root.path(), 1);
            for id in 0..20 {
                save(&store, id);
                loaded(&store);
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        let store = Store::new(root.path(), 1);
        assert_eq!(loaded(&store), Vec::from_iter(0..20));
        assert_eq!(files(&store.folder).len(), 20);
    }

    #[test]
    fn a_full_key_loses_its_oldest_kernels() {
        let root = tempdir().unwrap();
        let store = small(root.path(), 1);
        for id in 1..=5 {
            date(&save(&store, id), id.into());
        }
        assert_eq!(loaded(&Store::new(root.path(), 1)), [4, 5]);
    }

    #[test]
    fn a_full_cache_loses_the_key_that_was_used_longest_ago_and_nothing_else() {
        let root = tempdir().unwrap();
        let users = root.path().join("kernels/cafe");
        fs::create_dir_all(&users).unwrap();
        date(&users, 0);
        let stores = [1, 2, 3, 4].map(|key| small(root.path(), key));
        for (day, store) in (1..).zip(&stores[..3]) {
            save(store, 1);
            date(&store.folder, day);
        }
        Store::new(root.path(), 1);
        save(&stores[3], 1);
        let left = stores.map(|store| store.folder.exists());
        assert_eq!(left, [true, false, true, true]);
        assert!(users.exists());
    }
}
